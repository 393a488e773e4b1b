"""A user's own images: one folder for each class, with or without split folders, or a table."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mdajax.data.crops import Size, small_size
from mdajax.data.dataset import Dataset, EncodedImages, Examples
from mdajax.data.depths import ValueRanges, count_faint, value_ranges
from mdajax.data.finding import find_files
from mdajax.data.inspection import inspect
from mdajax.data.layouts import Classes, Sorted, class_key
from mdajax.data.listing import Folder
from mdajax.data.pictures import PictureCache, open_image_file
from mdajax.data.splits import GROUPINGS, SPLITS, joined_groups, separate_copies
from mdajax.errors import UserError, reworded

_MIN_THINGS = 3


class Files(NamedTuple):
    """The readable files of each split, in groups of copies."""

    splits: dict[str, Examples]
    sizes: set[Size]
    notices: list[str]


def load_folder(
    path: Path | None, grouping: str = GROUPINGS[0], table: Path | None = None
) -> Dataset:
    """Decodes every file first, and leaves out those that are unreadable."""
    found = find_files(path, table)
    names = _class_names(found)
    splits, sizes, skipped = read_files(found, names, grouping=grouping)
    splits, names = _without_empty_classes(splits, names)
    _require_two(names, found)
    notices = [*found.notices, *skipped, *_conflicts(splits["train"])]
    notices += _range_notices(splits["train"].value_ranges)
    if found.groups:
        splits = by_thing(splits, found)
    elif grouping == "subfolders" and _things(found.layout):
        splits = by_thing(splits, found)
        notices += [
            "Each subfolder of a class counts as one thing, which stays on one side of a split."
            " If they are only kinds or batches, set data.groups=copies."
        ]
    splits, repeated = separate_copies(splits)
    notices += repeated
    locations = found.locations
    return Dataset(splits, names, small_size(sizes), notices=tuple(notices), locations=locations)


def read_files(
    found: Sorted,
    class_names: Sequence[str],
    *,
    grouping: str = GROUPINGS[0],
    ranges: ValueRanges | None = None,
) -> Files:
    """Inspects the files of all splits together. Deep ones get `ranges`, or else training's."""
    layout, root, describe = found.layout, found.locations[0], found.describe
    with reworded(describe):
        listed = {s: label_files(layout[s], class_names) for s in SPLITS if s in layout}
    paths = [path for own, _ in listed.values() for path in own]
    labels = np.concatenate([own for _, own in listed.values()])
    split_of = np.repeat(list(listed), [len(own) for own, _ in listed.values()])
    inspection = inspect(paths, root, cache := PictureCache())
    files, is_readable = inspection.files, ~np.isin(np.arange(len(paths)), inspection.unreadable)
    if ranges is None:
        ranges = value_ranges(inspection.extremes(split_of == "train"))
    places = np.array(paths, object)
    images = EncodedImages(
        places,
        files["length"],
        files["digest"],
        open_image_file,
        describe,
        cache,
        ranges,
        files["copies"],
    )
    examples = Examples(images, labels, files["digest" if grouping == "identical" else "copies"])
    errors = zip(places[inspection.unreadable], inspection.errors, strict=True)
    notices = [f"Skipped {describe(path)}: {error}" for path, error in errors]
    notices += [f"Skipped {len(notices):,} of {len(paths):,} files as unreadable."] * bool(notices)
    if faint := count_faint(inspection.extremes(is_readable), ranges):
        notices += [f"{faint:,} images of more than 8 bits are nearly flat in the set's range."]
    splits = {split: examples[is_readable & (split_of == split)] for split in listed}
    return Files(splits, set(map(tuple, files["size"][is_readable].tolist())), notices)


def label_files(classes: Classes, class_names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The classes' files, and the place of each one's class in `class_names`."""
    number_of = {class_key(name): i for i, name in enumerate(class_names)}
    number_of |= {name: i for i, name in enumerate(class_names)}
    numbers = [number_of.get(name, number_of.get(class_key(name), -1)) for name, _ in classes]
    if -1 in numbers:
        name, folder = classes[numbers.index(-1)]
        raise UserError(
            f"{folder.path} is of a class {name!r} that training does not know. Name the classes as"
            f" in training, such as {class_names[0]!r}, or move that one away."
        )
    paths = [path for _, folder in classes for path in folder.images()]
    return paths, np.repeat(np.array(numbers, np.int32), [folder.count for _, folder in classes])


def by_thing(splits: Mapping[str, Examples], found: Sorted) -> dict[str, Examples]:
    """Also joins a table's groups, or else each thing's folder, across classes and splits."""
    in_folders = ((path, f.name.casefold()) for f in _things(found.layout) for path in f.images())
    thing_of = {found.describe(p): thing for p, thing in found.groups.items() or in_folders}
    paths = (own.name(row) for own in splits.values() for row in range(len(own)))
    numbers: dict[str, int] = {}
    things = np.array([numbers.setdefault(thing_of.get(p, p), len(numbers)) for p in paths])
    groups = joined_groups(np.concatenate([own.things for own in splits.values()]), things)
    parts = np.split(groups, np.cumsum([len(own) for own in splits.values()])[:-1])
    return {s: dataclasses.replace(splits[s], groups=g) for s, g in zip(splits, parts, strict=True)}


def _things(layout: Mapping[str, Classes]) -> list[Folder]:
    """The classes' subfolders, if some class has enough to be one for each specimen or patient."""

    def subfolders(folder: Folder) -> list[Folder]:
        inner = folder.subfolders
        return subfolders(inner[0]) if len(inner) == 1 and inner[0].subfolders else inner

    by_class = [subfolders(folder) for classes in layout.values() for _, folder in classes]
    is_many = any(len(folders) >= _MIN_THINGS for folders in by_class)
    return [folder for folders in by_class for folder in folders] if is_many else []


def _class_names(found: Sorted) -> tuple[str, ...]:
    first_of: dict[str, tuple[str, Folder]] = {}
    for name, folder in found.layout.get("train", []):
        first_name, first = first_of.setdefault(class_key(name), (name, folder))
        if first_name != name:
            raise UserError(
                f"{found.describe(first.path)} and {found.describe(folder.path)} differ only in"
                " letter case or spacing. Merge them if they are one class, and rename one if they"
                " are two."
            )
    _require_two(names := tuple(name for name, _ in first_of.values()), found)
    return names


def _require_two(names: Sequence[str], found: Sorted) -> None:
    folder = found.describe(str(found.locations[0]))
    if len(names) < 2 and found.table:
        raise UserError(
            f"{folder} needs at least two classes with readable training images, but has"
            f" {len(names)}. {' '.join(found.notices) or 'Check its classes and splits.'}"
        )
    if len(names) < 2:
        raise UserError(
            f"{folder} needs at least two folders of readable training images, one for each class,"
            f" but has {len(names)}. Images directly in it have no class: try the folder above."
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
    """Notices of copies of one picture under two classes, of which one must be wrong."""
    order = np.lexsort((examples.labels, examples.things))
    groups, labels = examples.things[order], examples.labels[order]
    places = np.flatnonzero((groups[1:] == groups[:-1]) & (labels[1:] != labels[:-1]))
    names = ([examples.name(row) for row in order[place : place + 2]] for place in places)
    return [f"One picture is in two classes, as {first} and {second}." for first, second in names]


def _range_notices(ranges: ValueRanges) -> list[str]:
    return [
        f"In {kind} images of more than 8 bits, {black:g} is black and {white:g} is white."
        for kind, (black, white) in ranges.items()
    ]
