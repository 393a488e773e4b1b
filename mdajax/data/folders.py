"""Images in one folder for each class, with or without a folder for each split above them."""

import hashlib
import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from mdajax.data.dataset import Dataset, EncodedImages, Examples
from mdajax.data.pictures import MAX_SMALL_SIDE, SUFFIXES, Size, decode, small_size
from mdajax.data.streams import in_parallel, with_progress
from mdajax.errors import UserError

_SPLIT_OF = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_SYSTEM_NAMES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}

#: Class name to the paths of its images.
Classes = Mapping[str, Sequence[str]]


def load_folder(path: Path | None) -> Dataset:
    """A user's own images. Every file is decoded once first, and the unreadable are left out."""
    if not path or not path.is_dir():
        raise UserError("data.name=folder needs data.dir: a folder with one folder for each class.")
    folders = split_folders(path)
    found = {split: list_classes(folder) for split, folder in folders.items()}
    class_names = tuple(found["train"])
    if len(class_names) < 2:
        raise UserError(
            f"{folders['train']} needs at least two folders of images, one for each class, but"
            f" has {len(class_names)}. Check data.dir."
        )
    notices = [f"Left out {folders[s]}, which has no class folders." for s in found if not found[s]]
    splits, sizes = {}, set()
    for split in filter(found.get, found):
        examples = label_files(found[split], class_names, folders[split])
        splits[split], split_sizes, skipped = drop_unreadable(examples)
        sizes |= split_sizes
        notices += skipped
    size = small_size(sizes) if sizes else None
    return Dataset(splits, class_names, size, notices=tuple(notices))


def split_folders(path: Path) -> dict[str, Path]:
    """The folder of each split. Without split folders, all of `path` is for training."""
    folders = {name: Path(entry) for name, entry in _visible(path) if entry.is_dir()}
    splits = {
        _SPLIT_OF[name.lower()]: f for name, f in folders.items() if name.lower() in _SPLIT_OF
    }
    # A lone `train` may be a class of vehicle, but then it holds images, not classes.
    is_split = "train" in splits and (len(splits) > 1 or list_classes(splits["train"]))
    return dict(sorted(splits.items())) if is_split else {"train": path}


def list_classes(folder: Path) -> Classes:
    """The images at any depth below each subfolder that has some, sorted by name."""
    classes = {
        name: list(list_images(entry.path)) for name, entry in _visible(folder) if entry.is_dir()
    }
    return {name: paths for name, paths in classes.items() if paths}


def list_images(folder: str | Path, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The image files at any depth below `folder`, following links but not in circles."""
    real = os.path.realpath(folder)
    for name, entry in [] if real in above else _visible(folder):
        if entry.is_dir():
            yield from list_images(entry.path, above | {real})
        elif name[name.rfind(".") :].lower() in SUFFIXES:
            yield entry.path


def label_files(classes: Classes, class_names: Sequence[str], where: Path) -> Examples:
    """The files as examples, each class numbered by its place in `class_names`."""
    number = {name: i for i, name in enumerate(class_names)}
    for name in classes:
        if name not in number:
            raise UserError(
                f"{where} has a class {name!r} that the training data has not. Name its classes as"
                f" in training, such as {class_names[0]!r}, or move that one away."
            )
    paths = [path for paths in classes.values() for path in paths]
    labels = np.repeat([number[name] for name in classes], list(map(len, classes.values())))
    lengths = np.array([_length(path) for path in paths], np.int64)
    images = EncodedImages(np.array(paths, object), lengths, lambda path: Path(path).read_bytes())
    return Examples(images, labels.astype(np.int32))


def drop_unreadable(examples: Examples) -> tuple[Examples, set[Size], list[str]]:
    """The readable examples with their copies marked, their sizes, and notices of the rest."""
    images = examples.images
    assert isinstance(images, EncodedImages)

    def inspect(row: int) -> tuple[Size, bytes] | str:
        try:
            content = images.read(images.places[row])
            picture = decode(content, MAX_SMALL_SIDE + 1)
        except (OSError, ValueError) as error:
            return f"Skipped {images.describe(images.places[row])}: {error}"
        return (picture.height, picture.width), hashlib.sha256(content).digest()

    count = len(examples)
    outcomes = list(with_progress(in_parallel(inspect, range(count)), count, "Checking images"))
    skipped = [outcome for outcome in outcomes if isinstance(outcome, str)]
    readable = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    kept = examples[np.array([not isinstance(outcome, str) for outcome in outcomes], bool)]
    _, groups = np.unique([digest for _, digest in readable], return_inverse=True)
    total = [f"Skipped {len(skipped):,} of {count:,} files as unreadable."] if skipped else []
    return Examples(kept.images, kept.labels, groups), {s for s, _ in readable}, skipped + total


def _visible(folder: str | Path) -> list[tuple[str, os.DirEntry[str]]]:
    """Entries by name, spelt the same whether macOS or another system wrote them."""
    with os.scandir(folder) as entries:
        named = [(unicodedata.normalize("NFC", entry.name), entry) for entry in entries]
    shown = [pair for pair in named if pair[0][0] != "." and pair[0] not in _SYSTEM_NAMES]
    return sorted(shown, key=lambda pair: pair[0])


def _length(path: str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116  (a Path for each of a million files is slow)
    except OSError:  # A broken link; reading it reports that.
        return 0
