"""ImageNet and tiny-ImageNet in their published layouts. Their `val` folders are test data."""

import hashlib
import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mdajax.data.dataset import Dataset, EncodedImages, Examples
from mdajax.data.folders import label_files
from mdajax.data.layouts import Classes, classes_in, split_named
from mdajax.data.listing import Folder, walk
from mdajax.data.pictures import open_image_file
from mdajax.data.tfds import find_prepared, has_tfds, read_prepared
from mdajax.errors import UserError, damaged_file

_IMAGENET_FOLDERS = "", "imagenet", "ImageNet", "imagenet2012", "ILSVRC2012", "ILSVRC/Data/CLS-LOC"
_TINY_FOLDER = "tiny-imagenet-200"
_IMAGENET_CLASSES = "791ce0333040dd24"  # The SHA-256 of its sorted WordNet ids begins so.


def are_imagenets(class_names: Sequence[str]) -> bool:
    """Whether these are ImageNet's 1,000 classes, in its order."""
    digest = hashlib.sha256(" ".join(class_names).encode(errors="replace"))
    return digest.hexdigest().startswith(_IMAGENET_CLASSES)


def list_classes(path: Path) -> Classes:
    """The class folders of a published set, inside any folder that only wraps them."""
    folder = walk(path).root
    while len(folder.subfolders) == 1 and len(folder.subfolders[0].subfolders) > 1:
        (folder,) = folder.subfolders
    return classes_in(folder)


def unread_files(classes: Classes, class_names: Sequence[str]) -> Examples:
    """Files too many to read before training, so that their names stand for their content."""
    paths, labels = label_files(classes, class_names)
    lengths = np.array([os.path.getsize(path) for path in paths], np.int64)  # noqa: PTH202
    names = (os.fsencode(path.rpartition(os.sep)[2]) for path in paths)
    digests = np.array([zlib.crc32(name) for name in names], "<u4")
    images = EncodedImages(np.array(paths, object), lengths, digests, open_image_file)
    return Examples(images, labels)


def load_imagenet(path: Path | None) -> Dataset:
    """From `train` and `val` folders of class folders, or from a prepared TFDS folder."""
    inside = sorted(path.iterdir()) if path and path.is_dir() else []
    roots = [path / name for name in _IMAGENET_FOLDERS] if path else []
    for root in filter(Path.is_dir, roots + (inside if len(inside) == 1 else [])):
        folders = {split_named(f.name): f for f in sorted(root.iterdir())[::-1] if f.is_dir()}
        if {"train", "validation"} <= folders.keys():
            return _from_class_folders(folders["train"], folders["validation"])
    if prepared := has_tfds() and find_prepared("imagenet2012", path):
        return read_prepared(prepared)
    raise UserError(
        "Found no ImageNet. Point data.dir at a folder with train/CLASS/ and val/CLASS/, or at one"
        " that TFDS has prepared, which needs mdajax's 'tfds' extra. For other"
        " photos, set data.name=folder."
    )


def _from_class_folders(train: Path, val: Path) -> Dataset:
    test_classes, train_classes = list_classes(val), list_classes(train)
    for folder, classes in (train, train_classes), (val, test_classes):
        if len(classes) < 2:
            raise UserError(
                f"{folder} has no class folders. Unpack or sort its images into one folder for"
                " each class, such as n01440764."
            )
    names = tuple(name for name, _ in train_classes)
    splits = {
        "train": unread_files(train_classes, names),
        "test": unread_files(test_classes, names),
    }
    return Dataset(splits, names, locations=(train, val))


def find_tiny_imagenet(path: Path) -> Path | None:
    """The tiny-ImageNet folder at or just inside `path`."""
    return next((f for f in (path / _TINY_FOLDER, path) if (f / "wnids.txt").is_file()), None)


def load_tiny_imagenet(path: Path | None) -> Dataset:
    """Classes are numbered in the sorted order of their WordNet ids."""
    root = path and find_tiny_imagenet(path)
    if not root:
        raise UserError(
            f"Found no tiny-ImageNet. Unzip http://cs231n.stanford.edu/{_TINY_FOLDER}.zip and point"
            " data.dir at the folder with wnids.txt, or at its parent."
        )
    for name in "train", "val/val_annotations.txt":
        if not (root / name).exists():
            raise UserError(f"{root} has no {name}. Unzip the data set again.")
    names = tuple(sorted({fields[0] for fields in _read_table(root / "wnids.txt", 1)}))
    train = list_classes(root / "train")
    if missing := sorted(set(names) - {name for name, _ in train}):
        raise UserError(
            f"{root / 'train'} has no images of {missing[0]}. Unzip the data set again."
        )
    splits = {
        "train": unread_files(train, names),
        "test": unread_files(_annotated(root / "val"), names),
    }
    mean, std = (0.4802, 0.4481, 0.3975), (0.277, 0.269, 0.282)
    return Dataset(splits, names, (64, 64), mean, std, locations=(root,))


def _annotated(val: Path) -> Classes:
    """Goes by file name, so it also reads a `val` that was sorted into class folders."""
    annotations = val / "val_annotations.txt"
    class_of = {fields[0]: fields[1] for fields in _read_table(annotations, 2)}
    paths = {Path(path).name: path for path in walk(val).root.images()}
    if odd := sorted(class_of.keys() ^ paths.keys()):
        fault = "has no line for" if odd[0] in paths else "lists a missing file,"
        raise UserError(f"{annotations} {fault} {odd[0]}. Unzip the data set again.")
    classes: dict[str, Folder] = {}
    for name, wnid in sorted(class_of.items()):
        classes.setdefault(wnid, Folder(str(annotations), wnid)).entries.append(paths[name])
    return list(classes.items())


def _read_table(path: Path, columns: int) -> list[list[str]]:
    try:
        rows = [line.split() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeError as error:
        raise damaged_file(path, "not UTF-8 text") from error
    if not rows or any(len(fields) < columns for fields in rows):
        raise damaged_file(path, f"each line needs {columns} fields, with tabs between them")
    return rows
