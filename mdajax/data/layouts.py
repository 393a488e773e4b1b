"""Telling a folder's splits from its classes.

Folders that hold the same class folders are splits, and only then do their names say which is
which. What could be read in two ways is refused.
"""

import collections
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mdajax.data.listing import Folder
from mdajax.errors import UserError, some_of

_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "val|valid|validate|validation|dev|eval|evaluation",
    "test": "test|testing|holdout|heldout",
}

#: Each class's name and its folder.
Classes = Sequence[tuple[str, Folder]]


class Sorted(NamedTuple):
    """A user's files, sorted into splits and classes.

    Attributes:
        locations: what they were read from. The first is the table, or else the folder.
        groups: the group that the `table` gives a path, if it gives one.
        describe: rewrites the paths in a text as the user knows them.
    """

    layout: dict[str, Classes]
    notices: list[str]
    locations: tuple[Path, ...]
    table: Path | None = None
    groups: Mapping[str, str] = {}
    describe: Callable[[str], str] = str


def find_splits(root: Folder) -> dict[str, Classes]:
    """The classes of each split. Without split folders, all of them are for training."""
    wrapper = None
    while len(root.subfolders) == 1 and _holds_folders(root.subfolders[0]):
        root = wrapper = root.subfolders[0]  # As unzipping leaves one.
    folders = root.subfolders
    is_named = len({split_named(folder.name) for folder in folders} - {None}) > 1
    if wrapper and split_named(wrapper.name) == "train" and not is_named:
        return {"train": classes_in(root)}
    return _split_folders(folders) or _splits_inside(folders) or {"train": _plain_classes(root)}


def classes_in(folder: Folder) -> Classes:
    return [(child.name.strip() or child.name, child) for child in folder.subfolders]


def class_key(name: str) -> str:
    """A name without what one easily overlooks: letter case, spaces and invisible characters."""
    return " ".join("".join(c for c in name if unicodedata.category(c) != "Cf").casefold().split())


def guessed_splits(root: Folder, splits: Mapping[str, Classes]) -> list[str]:
    """Notices of the folders that were taken for a split which their names do not say."""
    places = {split: Path(classes[0][1].path) for split, classes in splits.items() if classes}
    return [
        f"Took {place.parent} for the {split} data, as it holds the same classes."
        for split, place in places.items()
        if len(places) > 1 and split not in map(split_named, place.relative_to(root.path).parts)
    ]


def split_named(name: str) -> str | None:
    """The split that a name such as `Training Data`, `val2017` or `seg_test` stands for."""
    words = re.sub(r"(?i)(ho?e?ld)[ _-]out", r"\1out", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    for split, spellings in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({spellings})(set|data|images)?(?![a-z])", words.lower()):
            return split
    return None


def unused_images(folder: Folder, splits: Mapping[str, Classes]) -> list[str]:
    """Notices that count every image which is in none of the classes."""
    used = {own for classes in splits.values() for _, own in classes}

    def is_partly_used(folder: Folder) -> bool:
        return folder in used or any(map(is_partly_used, folder.subfolders))

    def notices(folder: Folder) -> Iterator[str]:
        if not is_partly_used(folder):
            cause = (
                "it is neither a split nor a class" if folder.subfolders else "it has no classes"
            )
            yield f"Left out the images in {folder.path} ({folder.count:,}), as {cause}."
        elif folder not in used:
            if folder.loose:
                yield f"Left out the images in {folder.path} that have no class ({folder.loose:,})."
            for child in folder.subfolders:
                yield from notices(child)

    return list(notices(folder)) if folder.count else []


def _split_folders(folders: Sequence[Folder]) -> dict[str, Classes]:
    """`SPLIT/CLASS/`. A `train` beside folders unlike it is a class, such as of vehicles."""
    roles = {folder: split_named(folder.name) for folder in folders}
    candidates = [_unwrapped(f) for f in folders if roles[f]]
    names = {name for folder in candidates if _holds_classes(folder) for name in _names(folder)}
    contents = {folder: _unwrapped(folder, names) for folder in folders}
    alike = [f for f in folders if _holds_folders(contents[f]) and _names(contents[f]) & names]
    named = [folder for folder in folders if roles[folder]]
    if not alike or (len(named) == len(alike) == 1 and len(folders) > 2):
        return {}
    if len(named) == 1 and len(alike) == 2:  # The other can only be the missing split.
        (other,) = (folder for folder in alike if not roles[folder])
        roles[other] = "test" if roles[named[0]] == "train" else "train"
    elif len(named) == 1:
        raise UserError(
            f"Cannot tell whether {named[0].path} is a split or a class. If it is a split, name the"
            " held-out folders beside it val and test, or move them away. If it is a class, put"
            " all the class folders in a new folder named train."
        )
    splits: dict[str, Folder] = {}
    for folder, split in roles.items():
        if split and contents[folder].subfolders and splits.setdefault(split, folder) is not folder:
            raise UserError(
                f"Both {splits[split].path} and {folder.path} look like the {split} data. Merge"
                " them, or move one away."
            )
    return {split: classes_in(contents[folder]) for split, folder in splits.items()}


def _splits_inside(folders: Sequence[Folder]) -> dict[str, Classes]:
    """`CLASS/SPLIT/`."""
    splits = collections.defaultdict(list)
    for folder in folders:
        roles = [split_named(child.name) for child in folder.subfolders]
        if "train" not in roles:
            return {}
        for split, child in zip(roles, folder.subfolders, strict=True):
            splits[split].append((folder.name.strip(), child))
    trains = [folder for _, folder in splits["train"]]
    if _alike(trains):
        raise UserError(
            f"{some_of([f.path for f in folders])} each hold splits with classes of their own."
            " Merge them, or point data.dir at one."
        )
    return {split: classes for split, classes in splits.items() if split}


def _plain_classes(root: Folder) -> Classes:
    """`CLASS/`, unless those folders look like splits."""
    if shared := _alike([_unwrapped(folder) for folder in root.subfolders]):
        raise UserError(
            f"The folders in {root.path} hold the same names ({some_of(shared)}), so they"
            " may be splits or classes. If they are splits, rename them train, val and test. If"
            " they are classes, put them in a new folder named train."
        )
    roles = {split_named(folder.name) for folder in root.subfolders}
    if "train" in roles and None not in roles and len(roles) > 1:
        raise UserError(
            f"The splits in {root.path} have no class folders. Sort each one's images into a folder"
            " for each class."
        )
    return classes_in(root)


def _alike(folders: Sequence[Folder]) -> list[str]:
    """The subfolder names that they share, if most of them share half of theirs or more."""
    holders = collections.Counter(name for folder in folders for name in _names(folder))
    shared = {name for name, count in holders.items() if count > 1}
    sharing = [2 * len(own & shared) >= len(own) > 1 for own in map(_names, folders)]
    return sorted(shared) if sum(sharing) > max(1, len(folders) / 2) else []


def _unwrapped(folder: Folder, class_names: frozenset[str] | set[str] = frozenset()) -> Folder:
    """Steps into a lone folder of folders, such as `train/images/`, unless that is a class."""
    while len(folder.subfolders) == 1 and not _names(folder) & class_names:
        if not _holds_folders(folder.subfolders[0]):
            break
        folder = folder.subfolders[0]
    return folder


def _holds_folders(folder: Folder) -> bool:
    """Whether most of its images are in subfolders."""
    return folder.count > 2 * folder.loose


def _holds_classes(folder: Folder) -> bool:
    return len(folder.subfolders) > 1 and _holds_folders(folder)


def _names(folder: Folder) -> set[str]:
    return {class_key(name) for name, _ in classes_in(folder)}
