"""Finding the images, classes and splits in folders as people keep them."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mdajax.data.pictures import SUFFIXES
from mdajax.errors import UserError

_SPELLINGS = {
    "train": "train|training",
    "validation": "val|valid|validate|validation|dev|eval",
    "test": "test|testing",
}
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
_RUN_FILES = {"config.json", "metrics.jsonl"}

#: Class name to the paths of its images.
Classes = Mapping[str, Sequence[str]]


def split_folders(path: Path) -> dict[str, Path]:
    """The folder of each split. Without split folders, all of `path` is for training."""
    path, folders = _unwrapped(path)
    named = [(split, folder) for name, folder in folders.items() if (split := _split_of(name))]
    splits = dict(sorted(named))
    # `train` may also be a class of vehicle, but then it holds images, not classes.
    if "train" not in splits or (len(splits) == 1 and not _holds_classes(splits["train"])):
        return {"train": path}
    for split, folder in named:
        if folder != splits[split]:
            raise UserError(
                f"Both {folder} and {splits[split]} look like the {split} data. Merge them, or"
                " move one away."
            )
    # A held-out split may well have a single class, so only a repeated name is a wrapper there.
    inner = {split: folder / folder.name for split, folder in splits.items()}
    return {s: inner[s] if _holds_classes(inner[s]) else folder for s, folder in splits.items()}


def list_classes(folder: Path) -> Classes:
    """The images at any depth below each subfolder that has some, sorted by name."""
    classes: dict[str, list[str]] = {}
    for name, entry in _visible(folder):
        if entry.is_dir():
            classes.setdefault(name, []).extend(list_images(entry.path))
    return {name: paths for name, paths in classes.items() if paths}


def list_images(folder: str | Path, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The image files at any depth below `folder`, following links but not in circles."""
    real = os.path.realpath(folder)
    for name, entry in [] if real in above else _visible(folder):
        if entry.is_dir():
            yield from list_images(entry.path, above | {real})
        elif _is_image(name):
            yield entry.path


def strays(folders: Mapping[str, Path]) -> list[str]:
    """Notices of images that belong to no class or split, and so are not used."""
    loose = {folder: _count_loose(folder) for folder in folders.values()}
    notices = [
        f"Left out the images in {f} that have no class: {n:,}." for f, n in loose.items() if n
    ]
    train = folders["train"]
    if _split_of(train.name) and len(folders) > 1:
        others = [f for f in _subfolders(train.parent).values() if not _split_of(f.name)]
        notices += [f"Left out {folder}, which is not a split." for folder in others]
    return notices


def _split_of(name: str) -> str | None:
    for split, words in _SPELLINGS.items():
        if re.fullmatch(rf"(seg_)?({words})[ _-]?(set|data|images)?", name, re.IGNORECASE):
            return split
    return None


def _unwrapped(path: Path) -> tuple[Path, dict[str, Path]]:
    """Steps into any folder that only wraps the data, as unzipping leaves one, and lists it."""
    folders = _subfolders(path)
    if len(folders) == 1 and _holds_data(only := next(iter(folders.values()))):
        return _unwrapped(only)
    return path, folders


def _holds_data(folder: Path) -> bool:
    return not folder.is_symlink() and bool(_subfolders(folder)) and not _count_loose(folder)


def _holds_classes(folder: Path) -> bool:
    return folder.is_dir() and len(_subfolders(folder)) > max(1, _count_loose(folder) // 2)


def _subfolders(folder: Path) -> dict[str, Path]:
    """Those with an image somewhere below them."""
    entries = [(name, Path(entry)) for name, entry in _visible(folder) if entry.is_dir()]
    return {name: path for name, path in entries if any(list_images(path))}


def _count_loose(folder: Path) -> int:
    return sum(_is_image(name) and not entry.is_dir() for name, entry in _visible(folder))


def _is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def _visible(folder: str | Path) -> list[tuple[str, os.DirEntry[str]]]:
    """Entries by name, spelt the same whether macOS or another system wrote them."""
    with os.scandir(folder) as entries:
        named = [(unicodedata.normalize("NFC", entry.name), entry) for entry in entries]
    if _RUN_FILES.issubset(name for name, _ in named):  # A run's pictures are not data.
        return []
    shown = [(n, e) for n, e in named if n[0] != "." and n.lower() not in _SYSTEM_NAMES]
    return sorted(shown, key=lambda pair: (pair[0], pair[1].name))
