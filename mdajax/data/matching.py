"""Finding the file that a table's cell means, however loosely the cell spells it."""

import collections
import functools
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from mdajax.data.listing import Folder
from mdajax.data.tables import Row
from mdajax.errors import UserError, some_of

Index = dict[str, list[str]]


def match_files(rows: Sequence[Row], root: Folder, table: Path) -> dict[Row, str]:
    """The path of each row's file, if there is one: below `root`, or else beside the table."""
    finder, matches = _Finder(root, table.parent), dict[Row, str]()
    names = {row: posixpath.normpath(row.file.replace("\\", "/")) for row in rows}
    for row, name in names.items():
        if paths := finder.find(name):
            matches[row] = _only(paths, row, table)
    taken, moved = set(matches.values()), dict[str, Row]()
    for row, name in names.items():
        paths = [] if row in matches else finder.find_moved(name)
        if paths and (path := _only(paths, row, table)) not in taken:
            first = moved.setdefault(path, row)
            if _folded(posixpath.dirname(names[first])) != _folded(posixpath.dirname(name)):
                raise UserError(
                    f"Rows {first.number} and {row.number} of {table} name different files, but"
                    f" only {path} fits either. Write their paths from {root.path} on."
                )
            matches[row] = path
    return {row: matches[row] for row in rows if row in matches}


def _only(paths: Sequence[str], row: Row, table: Path) -> str:
    if len(paths) > 1:
        raise UserError(
            f"Row {row.number} of {table} names {row.file!r}, which could be any of"
            f" {some_of(paths)}. Write its folder and suffix too."
        )
    return paths[0]


class _Finder:
    """Every look-up is in a dictionary, so a row takes the same time among any number of files."""

    def __init__(self, root: Folder, beside: Path) -> None:
        self._bases = root.path, str(beside)
        self._real = functools.cache(os.path.realpath)
        start = len(root.path.rstrip(os.sep)) + 1
        self._paths = {path[start:].replace(os.sep, "/"): path for path in root.images()}

    def find(self, name: str) -> list[str]:
        """By its whole path, by the end of it, or wherever else the name leads."""
        if name in self._paths:
            return [self._paths[name]]
        whole, ends = self._indexes
        found = self._among(whole, name) or self._among(ends, name)
        return found or self._on_disk(name)

    def find_moved(self, name: str) -> list[str]:
        """By what is left without the first folders, as of a path from another computer."""
        return next(filter(None, (self._among(self._indexes[0], end) for end in _ends(name))), [])

    def _among(self, index: Index, name: str) -> list[str]:
        """A file that is spelt just so beats those that differ in case or in leading zeros."""
        key = _folded(name)
        found = index.get(key) or index.get(_as_number(key), [])
        if len(found) > 1:
            exact = [own for own in found if name in (*_spellings(own), *_end_spellings(own))]
            found = exact or found
        return [self._paths[own] for own in found]

    def _on_disk(self, name: str) -> list[str]:
        for path in (Path(base, name) for base in self._bases):
            if os.path.isfile(path):  # noqa: PTH113  (Path's own raises on an overlong name)
                return [self._by_place.setdefault(self._place(str(path)), str(path))]
        return []

    def _place(self, path: str) -> tuple[str, str]:
        folder, name = os.path.split(path)
        return self._real(folder), name

    @functools.cached_property
    def _by_place(self) -> dict[tuple[str, str], str]:
        """Gives a file one path, through whichever links a row reaches it."""
        return {self._place(path): path for path in self._paths.values()}

    @functools.cached_property
    def _indexes(self) -> tuple[Index, Index]:
        """The files by their whole paths, and by each end of those."""
        whole, ends = collections.defaultdict(list), collections.defaultdict(list)
        for name in self._paths:
            spellings = _spellings(_folded(name))
            for key in {*spellings, _as_number(spellings[1])}:
                whole[key].append(name)
                for end in _ends(key):
                    ends[end].append(name)
        return whole, ends


def _spellings(name: str) -> tuple[str, str]:
    return name, posixpath.splitext(name)[0]


def _end_spellings(name: str) -> list[str]:
    return [end for spelling in _spellings(name) for end in _ends(spelling)]


def _ends(name: str) -> Iterator[str]:
    """`b/c` and `c`, of `a/b/c`."""
    while name := name.partition("/")[2]:
        yield name


def _as_number(name: str) -> str:
    """A spreadsheet saves the name `007` as `7` or `7.0`."""
    return re.sub(r"(^|/)0*([1-9]\d*|0)([.,]0+)?$", r"\1\2", name)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())
