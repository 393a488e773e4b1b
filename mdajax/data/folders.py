"""A user's own images: one folder for each class, with or without split folders above them."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mdajax.data.dataset import Dataset, EncodedImages, Examples
from mdajax.data.listing import Classes, list_classes, split_folders, strays
from mdajax.data.pictures import MAX_SMALL_SIDE, PictureCache, Size, read_image_file, small_size
from mdajax.data.splits import separate_copies
from mdajax.data.streams import in_parallel, with_progress
from mdajax.errors import UserError

_FEW_IMAGES, _UNEQUAL_RATIO = 5, 10


def load_folder(path: Path | None, min_side: int = 0) -> Dataset:
    """Decodes every file first, for use at `min_side`, and leaves out those that are unreadable."""
    if not path or not path.is_dir():
        raise UserError("data.name=folder needs data.dir: a folder with one folder for each class.")
    folders = split_folders(path)
    found = {split: list_classes(folder) for split, folder in folders.items()}
    names = tuple(found["train"])
    _require_two(names, folders["train"])
    notices = [f"Left out {folders[s]}, which has no class folders." for s in found if not found[s]]
    notices += strays({split: folders[split] for split in found if found[split]})
    files = {s: label_files(found[s], names, folders[s]) for s in found if found[s]}
    splits, sizes, cache = {}, set(), PictureCache()
    for split, examples in files.items():
        splits[split], split_sizes, skipped = drop_unreadable(examples, cache, min_side)
        sizes |= split_sizes
        notices += skipped
    splits, names = _without_empty_classes(splits, names)
    _require_two(names, folders["train"])
    splits, copies = separate_copies(splits)
    notices += copies + _conflicts(splits["train"])
    notices += _class_size_notices(np.bincount(splits["train"].labels), names)
    return Dataset(splits, names, small_size(sizes), notices=tuple(notices))


def label_files(classes: Classes, class_names: Sequence[str], where: Path) -> Examples:
    """The files as examples, each class numbered by its place in `class_names`."""
    by_folded_name = {name.casefold(): i for i, name in enumerate(class_names)}
    by_name = {name: i for i, name in enumerate(class_names)}
    for name in classes:
        if name.casefold() not in by_folded_name:
            raise UserError(
                f"{where} has a class {name!r} that training does not know. Name its classes as"
                f" in training, such as {class_names[0]!r}, or move that one away."
            )
    numbers = [by_name.get(name, by_folded_name[name.casefold()]) for name in classes]
    paths = [path for paths in classes.values() for path in paths]
    labels = np.repeat(numbers, list(map(len, classes.values())))
    lengths = np.array([_length(path) for path in paths], np.int64)
    images = EncodedImages(np.array(paths, object), lengths, read_image_file)
    return Examples(images, labels.astype(np.int32))


def drop_unreadable(
    examples: Examples, cache: PictureCache, min_side: int = 0
) -> tuple[Examples, set[Size], list[str]]:
    """The readable examples with their copies marked, their sizes, and notices of the rest."""
    assert isinstance(examples.images, EncodedImages)
    images = dataclasses.replace(examples.images, cache=cache)

    def inspect(row: int) -> tuple[Size, bytes] | str:
        place = images.places[row]
        try:
            content = images.read(place)
            picture = cache.decode(place, lambda: content, max(min_side, MAX_SMALL_SIDE + 1))
        except (OSError, ValueError) as error:
            return f"Skipped {place}: {getattr(error, 'strerror', error)}"
        return (picture.height, picture.width), hashlib.sha256(content).digest()

    count = len(examples)
    outcomes = list(with_progress(in_parallel(inspect, range(count)), count, "Reading images"))
    skipped = [outcome for outcome in outcomes if isinstance(outcome, str)]
    readable = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    rows = np.array([not isinstance(outcome, str) for outcome in outcomes], bool)
    digests = np.array([digest for _, digest in readable], "S32")
    total = [f"Skipped {len(skipped):,} of {count:,} files as unreadable."] if skipped else []
    kept = Examples(images[rows], examples.labels[rows], digests)
    return kept, {size for size, _ in readable}, skipped + total


def _require_two(names: Sequence[str], folder: Path) -> None:
    if len(names) < 2:
        raise UserError(
            f"{folder} needs at least two folders of readable images, one for each class, but"
            f" has {len(names)}. Images directly in it have no class. Check data.dir."
        )


def _without_empty_classes(
    splits: Mapping[str, Examples], names: Sequence[str]
) -> tuple[dict[str, Examples], tuple[str, ...]]:
    """A folder with nothing readable in it is no class."""
    used = np.unique(np.concatenate([examples.labels for examples in splits.values()]))
    if untrained := np.setdiff1d(used, splits["train"].labels).tolist():
        raise UserError(f"The class {names[untrained[0]]!r} has no readable training image.")
    renumbered = {
        split: dataclasses.replace(own, labels=np.searchsorted(used, own.labels).astype(np.int32))
        for split, own in splits.items()
    }
    return renumbered, tuple(names[label] for label in used)


def _conflicts(examples: Examples) -> list[str]:
    """Notices of copies of one file under two classes, of which one must be wrong."""
    order = np.argsort(np.asarray(examples.groups), kind="stable")
    groups, labels = np.asarray(examples.groups)[order], examples.labels[order]
    places = np.flatnonzero((groups[1:] == groups[:-1]) & (labels[1:] != labels[:-1]))
    names = ([examples.name(row) for row in order[place : place + 2]] for place in places)
    return [f"One image is in two classes, as {first} and {second}." for first, second in names]


def _class_size_notices(counts: np.ndarray, names: Sequence[str]) -> list[str]:
    least, most = counts.min(), counts.max()
    if least >= _FEW_IMAGES and most < _UNEQUAL_RATIO * least:
        return []
    return [
        f"The smallest class, {names[int(counts.argmin())]!r}, has only {least:,} to the"
        f" largest's {most:,} images, and may be learned and measured poorly."
    ]


def _length(path: str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116  (a Path for each of a million files is slow)
    except OSError:  # A broken link; reading it reports that.
        return 0
