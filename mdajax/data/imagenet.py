"""ImageNet and tiny-ImageNet in their published layouts. Their `val` folders are test data."""

from pathlib import Path

from mdajax.data.dataset import Dataset
from mdajax.data.folders import label_files
from mdajax.data.listing import list_classes, split_folders
from mdajax.data.tfds import find_prepared, read_prepared
from mdajax.errors import UserError, damaged_file

_IMAGENET_FOLDERS = "", "imagenet", "ImageNet", "imagenet2012", "ILSVRC2012", "ILSVRC/Data/CLS-LOC"
_TINY_FOLDER = "tiny-imagenet-200"


def load_imagenet(path: Path | None) -> Dataset:
    """From `train` and `val` folders of class folders, or from a prepared TFDS folder."""
    for root in [path / name for name in _IMAGENET_FOLDERS] if path else []:
        folders = split_folders(root) if root.is_dir() else {}
        if "validation" in folders:
            return _from_class_folders(folders["train"], folders["validation"])
    if prepared := find_prepared("imagenet2012", path):
        return read_prepared(prepared)
    raise UserError(
        "Found no ImageNet. Point data.dir at a folder with train/CLASS/ and val/CLASS/, or at one"
        " that TFDS has prepared. For other photos, set data.name=folder."
    )


def _from_class_folders(train: Path, val: Path) -> Dataset:
    test_classes, train_classes = list_classes(val), list_classes(train)
    for folder, classes in (train, train_classes), (val, test_classes):
        if len(classes) < 2:
            raise UserError(
                f"{folder} has no class folders. Unpack or sort its images into one folder for"
                " each class, such as n01440764."
            )
    names = tuple(train_classes)
    splits = {
        "train": label_files(train_classes, names, train),
        "test": label_files(test_classes, names, val),
    }
    return Dataset(splits, names)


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
    if missing := sorted(set(names) - set(train)):
        raise UserError(
            f"{root / 'train'} has no images of {missing[0]}. Unzip the data set again."
        )
    splits = {
        "train": label_files(train, names, root / "train"),
        "test": label_files(_annotated(root / "val"), names, root / "val/val_annotations.txt"),
    }
    return Dataset(splits, names, (64, 64), (0.4802, 0.4481, 0.3975), (0.277, 0.269, 0.282))


def _annotated(val: Path) -> dict[str, list[str]]:
    """Goes by file name, so it also reads a `val` that was sorted into class folders."""
    annotations = val / "val_annotations.txt"
    class_of = {fields[0]: fields[1] for fields in _read_table(annotations, 2)}
    paths = {Path(path).name: path for paths in list_classes(val).values() for path in paths}
    if odd := sorted(class_of.keys() ^ paths.keys()):
        fault = "has no line for" if odd[0] in paths else "lists a missing file,"
        raise UserError(f"{annotations} {fault} {odd[0]}. Unzip the data set again.")
    classes: dict[str, list[str]] = {}
    for name, wnid in sorted(class_of.items()):
        classes.setdefault(wnid, []).append(paths[name])
    return classes


def _read_table(path: Path, columns: int) -> list[list[str]]:
    try:
        rows = [line.split() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeError as error:
        raise damaged_file(path, "not UTF-8 text") from error
    if not rows or any(len(fields) < columns for fields in rows):
        raise damaged_file(path, f"each line needs {columns} fields, with tabs between them")
    return rows
