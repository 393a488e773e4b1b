"""ImageNet-C, CIFAR-10-C and CIFAR-100-C (Hendrycks and Dietterich 2019), as published."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mdajax.data.dataset import Examples
from mdajax.data.imagenet import list_classes, unread_files
from mdajax.errors import UserError, damaged_file

SEVERITIES = range(1, 6)

#: For each corruption found, one reader for each severity.
Corruptions = dict[str, list[Callable[[], Examples]]]


def find_arrays(path: Path, names: Collection[str], num_classes: int) -> Corruptions:
    """The CIFAR layout: `labels.npy`, and `NAME.npy` with the five severities in a row."""
    candidates = path / f"CIFAR-{num_classes}-C", path
    folder = next((folder for folder in candidates if (folder / "labels.npy").is_file()), None)
    if not folder:
        return {}
    labels = _open_array(folder / "labels.npy")
    if labels.ndim != 1 or not labels.size or labels.min() < 0:
        raise damaged_file(folder / "labels.npy", "it is not a list of class indices")
    named = re.fullmatch(r"cifar-?(\d+)-?c", folder.resolve().name.lower())
    if labels.max() >= num_classes or (named and int(named[1]) != num_classes):
        raise UserError(f"{folder} is not for a model of {num_classes} classes. Check --data.")
    paths = {name: folder / f"{name}.npy" for name in names}
    return {name: _severities(path, labels) for name, path in paths.items() if path.is_file()}


def _severities(path: Path, labels: np.ndarray) -> list[Callable[[], Examples]]:
    images = _open_array(path)
    is_rgb = images.dtype == np.uint8 and images.ndim == 4 and images.shape[-1] == 3
    if not is_rgb or len(images) != len(labels) or len(images) % len(SEVERITIES):
        raise damaged_file(path, f"{images.dtype}{list(images.shape)} for {len(labels)} labels")
    parts = (np.split(array, len(SEVERITIES)) for array in (images, labels.astype(np.int32)))
    return [partial(Examples, *pair) for pair in zip(*parts, strict=True)]


def _open_array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise damaged_file(path, error) from error


def find_folders(path: Path, names: Collection[str], class_names: Sequence[str]) -> Corruptions:
    """The ImageNet layout: `NAME/SEVERITY/CLASS/`, perhaps below a group such as `blur`."""
    found: Corruptions = {}
    for name in names:
        matches = (folder for depth in range(3) for folder in path.glob("*/" * depth + name))
        if folder := next(matches, None):
            levels = [folder / str(severity) for severity in SEVERITIES]
            if missing := [level for level in levels if not level.is_dir()]:
                raise UserError(f"{missing[0]} is missing. Each corruption needs all 5 severities.")
            found[name] = [partial(_read_level, level, class_names) for level in levels]
    return found


def _read_level(folder: Path, class_names: Sequence[str]) -> Examples:
    classes = list_classes(folder)
    if not classes:
        raise UserError(f"{folder} has no class folders with images. Unpack the data set again.")
    return unread_files(classes, class_names)
