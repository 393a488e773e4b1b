"""Sorting files into splits and classes by a table, just as folders would hold them."""

import collections
import os
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from mdajax.data.layouts import Classes, Sorted, class_key, split_named
from mdajax.data.listing import Folder, Listing, walk
from mdajax.data.matching import match_files
from mdajax.data.tables import Row, read_table
from mdajax.errors import UserError, counted, some_of


def sort_by_table(table: Path, folder: Path | None) -> Sorted:
    """Without a `folder` the files lie beside the table, among others that are not data."""
    rows, headings = read_table(table)
    listing = walk(folder or table.parent)
    usable = [row for row in rows if row.file and row.label]
    if not usable:
        raise UserError(f"{table} has no row with both a file and a class below its header.")
    matches = match_files([row for row in rows if row.file], listing.root, table)
    if not any(row in matches for row in usable):
        raise UserError(
            f"Found none of the files of {table} under {listing.root.path}, such as"
            f" {some_of([_cited(row) for row in usable])} of the column {headings['file']!r}."
            " Give the folder that holds them, as data.dir or --data."
        )
    row_of, conflicts = _agreed({row: matches[row] for row in usable if row in matches})
    _check_spellings(row_of.values(), table)
    listed = set(matches.values())
    places = _places(listed, listing, folder)
    unlisted = _unlisted(listed, listing.root, None if folder else places)
    left_out = {
        f"rows of {table} without a file": [f"row {r.number}" for r in rows if not r.file],
        f"rows of {table} without a class": [_cited(r) for r in rows if r.file and not r.label],
        f"rows of {table} whose file is missing": [_cited(r) for r in usable if r not in matches],
        f"files whose rows in {table} conflict": conflicts,
        f"images that {table} does not list": unlisted,
    }
    notices = [line for why, names in left_out.items() for line in counted(why, names)]
    notices += _assumptions(usable, headings, table)
    groups = {path: row.group for path, row in row_of.items() if row.group}
    return Sorted(_layout(row_of, listing.root, table), notices, (table, *places), table, groups)


def _cited(row: Row) -> str:
    return f"{row.file[:200]} (row {row.number})"


def _agreed(matches: Mapping[Row, str]) -> tuple[dict[str, Row], list[str]]:
    """One row for each file, and the files whose rows differ in class, group or split."""
    rows_of = collections.defaultdict(list)
    for row, path in matches.items():
        rows_of[path].append(row)
    agreed, conflicts = {}, []
    for path, rows in rows_of.items():
        if len({(row.label, row.group, row.split or "train") for row in rows}) == 1:
            agreed[path] = rows[0]
        else:
            conflicts.append(f"{path} (rows {some_of([str(row.number) for row in rows])})")
    return agreed, conflicts


def _check_spellings(rows: Iterable[Row], table: Path) -> None:
    first_of: dict[str, Row] = {}
    for row in {row.label: row for row in rows}.values():
        if (first := first_of.setdefault(class_key(row.label), row)) is not row:
            raise UserError(
                f"Rows {first.number} and {row.number} of {table} have the classes {first.label!r}"
                f" and {row.label!r}, which differ only in letter case or spacing. Spell them alike"
                " if they are one class, and rename one if they are two."
            )


def _assumptions(rows: Sequence[Row], headings: Mapping[str, str], table: Path) -> list[str]:
    notices, heading = [], headings.get("group", "")
    if any(row.group for row in rows) and "group" not in heading.casefold():
        notices += [
            f"Rows of {table} with the same {heading!r} stay on one side of a split. If they need"
            " not, rename that column."
        ]
    blank = [_cited(row) for row in rows if not row.split]
    if blank and any(row.split == "train" for row in rows):
        notices += [f"Rows without a split are for training ({len(blank):,}): {some_of(blank)}."]
    return notices


def _layout(row_of: Mapping[str, Row], root: Folder, table: Path) -> dict[str, Classes]:
    """In the order of a walk, so that the order of the rows changes nothing."""
    order = {path: number for number, path in enumerate(root.images())}
    classes = collections.defaultdict[str, dict[str, Folder]](dict)
    subfolders: dict[tuple[Folder, str], Folder] = {}
    for path in sorted(row_of, key=lambda path: (order.get(path, len(order)), path)):
        row = row_of[path]
        new = Folder(f"Row {row.number} of {table}", row.label)
        folder = classes[row.split or "train"].setdefault(row.label, new)
        for name in _below_class(path.removeprefix(root.path), row.label):
            if (folder, name) not in subfolders:
                folder.entries.append(subfolders.setdefault((folder, name), Folder(name, name)))
            folder = subfolders[folder, name]
        folder.entries.append(path)
    return {split: sorted(own.items()) for split, own in classes.items()}


def _below_class(path: str, label: str) -> list[str]:
    """The folders between a file and a folder named as its class, such as a patient's."""
    names = unicodedata.normalize("NFC", path).split(os.sep)[:-1]  # noqa: PTH206
    keys = [name.casefold() for name in names]
    below = names[keys.index(label.casefold()) + 1 :] if label.casefold() in keys else []
    return [name for name in below if not split_named(name)]


def _places(paths: Collection[str], listing: Listing, folder: Path | None) -> list[Path]:
    """The folders that hold the data. Of the table's own folder, only the listed files count."""
    root, files_in = Path(listing.root.path), collections.defaultdict(list)
    for path in paths:
        files_in[os.path.dirname(path)].append(path)  # noqa: PTH120  (a Path for each is slow)
    places, branches = [folder] if folder else [], collections.defaultdict(list)
    real_root, holders = root.resolve(), set[Path]()
    for name, files in sorted(files_in.items()):
        parent, real = Path(name), Path(name).resolve()
        holders |= {real, *real.parents}
        if real_root.is_relative_to(real):
            places += [] if real == real_root and folder else map(Path, sorted(files))
        elif parent.is_relative_to(root) and ".." not in parent.relative_to(root).parts:
            branches[parent.relative_to(root).parts[0]].append(parent)
        else:
            places.append(parent)
    places += [Path(os.path.commonpath(parents)) for parents in branches.values()]
    return places + [link for link in listing.linked if link in holders]


def _unlisted(listed: Collection[str], root: Folder, places: Sequence[Path] | None) -> list[str]:
    """The other images: all of them, or only those that lie with the `places`."""
    others = [path for path in root.images() if path not in listed]
    if places is None:
        return others
    within, top = set(places), Path(root.path)
    is_loose = any(path in listed for path in root.entries if isinstance(path, str))
    return [
        path
        for path in others
        if not within.isdisjoint(Path(path).parents) or (is_loose and Path(path).parent == top)
    ]
