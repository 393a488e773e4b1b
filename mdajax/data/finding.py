"""A user's labelled files, in a folder or a .zip, and labelled by folders or by a table."""

import functools
import os
from pathlib import Path

from mdajax.data.labels import sort_by_table
from mdajax.data.layouts import Sorted, find_splits, guessed_splits, unused_images
from mdajax.data.listing import walk
from mdajax.data.zips import is_zip, unpack
from mdajax.errors import UserError, reworded


def find_files(path: Path | None, table: Path | None = None) -> Sorted:
    """Sorts the files into splits and classes, and decodes none of them."""
    if path and is_zip(path):
        return _in_zip(path, table)
    if table and (not path or path.is_dir()):
        return sort_by_table(table, path)
    if path and path.is_dir():
        return _sort_by_folders(path)
    raise UserError(
        "data.name=folder needs data.dir: a folder or a .zip with one folder for each class. A"
        " table of files and classes goes in data.labels."
    )


def _sort_by_folders(path: Path) -> Sorted:
    listing = walk(path)
    layout = find_splits(root := listing.root)
    notices = [*listing.notices, *unused_images(root, layout), *guessed_splits(root, layout)]
    return Sorted(layout, notices, (path, *listing.linked))


def _in_zip(path: Path, table: Path | None) -> Sorted:
    """Reads the unpacked copy, but speaks of `photos.zip/cat/1.jpg`. The table may be in it too."""
    folder, notices = unpack(path)
    if table and (inner := Path(os.path.realpath(table))).is_relative_to(path.resolve()):
        table = folder / inner.relative_to(path.resolve())
    describe = functools.partial(_renamed, str(folder), str(path))
    with reworded(describe):
        found = find_files(folder, table)
    notices += map(describe, found.notices)
    return found._replace(notices=notices, locations=(*found.locations, path), describe=describe)


def _renamed(old: str, new: str, text: str) -> str:
    return text.replace(old, new)
