"""Walking a folder as people keep it: each image once, and a notice of every file left out."""

import collections
import dataclasses
import functools
import heapq
import mimetypes
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from mdajax import outputs
from mdajax.data.pictures import image_suffixes, is_image
from mdajax.errors import UserError, counted

MAX_DEPTH = 100

_SYSTEM_NAMES = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "#recycle",
    "$recycle.bin",
    "system volume information",
}


@dataclasses.dataclass(eq=False)
class Folder:
    """A folder's image paths and its subfolders, in the order of their names."""

    path: str
    name: str
    entries: list["str | Folder"] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def subfolders(self) -> list["Folder"]:
        """Those with an image somewhere below them."""
        return [entry for entry in self.entries if isinstance(entry, Folder) and entry.count]

    @functools.cached_property
    def count(self) -> int:
        """How many images it has, at any depth."""
        return sum(entry.count if isinstance(entry, Folder) else 1 for entry in self.entries)

    @property
    def loose(self) -> int:
        """How many images lie directly in it."""
        return self.count - sum(folder.count for folder in self.subfolders)

    def images(self) -> Iterator[str]:
        for entry in self.entries:
            yield from entry.images() if isinstance(entry, Folder) else [entry]


@dataclasses.dataclass(frozen=True)
class Listing:
    """`linked` are the folders that links led to, which may lie anywhere."""

    root: Folder
    notices: list[str]
    linked: list[Path]


def walk(path: str | Path) -> Listing:
    """Lists the images below `path`. A folder that several paths lead to gets the most direct."""
    root, left_out = (
        Folder(str(path), Path(path).name),
        collections.defaultdict[str, list[str]](list),
    )
    queue, seen, linked = [(0, 0, root.path, root, False)], set[str](), []
    real_root = Path(path).resolve()
    while queue:
        links, depth, _, folder, is_link = heapq.heappop(queue)
        real = Path(folder.path).resolve()
        if depth > MAX_DEPTH:
            raise UserError(f"{path} has folders nested deeper than the limit of {MAX_DEPTH}.")
        below = real_root, Path(folder.path).parent.resolve()
        if str(real) in seen or (is_link and any(f.is_relative_to(real) for f in below)):
            left_out["links that lead upwards, or to a folder that is listed"] += [folder.path]
            continue
        seen.add(str(real))
        linked += [real] * is_link
        try:
            entries = _visible(folder.path)
        except PermissionError:
            if folder is root:
                raise
            left_out["folders that may not be read"] += [folder.path]
            continue
        for name, entry in entries:
            if _is_folder(entry):
                folder.entries.append(child := Folder(entry.path, name))
                link = entry.is_symlink()
                heapq.heappush(queue, (links + link, depth + 1, entry.path, child, link))
            elif _is_image(name, entry.path):
                folder.entries.append(entry.path)
            else:
                left_out["files that are not images in a known format"] += [entry.path]
    notices = [line for why, own in left_out.items() for line in counted(why, own)]
    return Listing(root, notices, linked)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads back to itself.
        return False


def _is_image(name: str, path: str) -> bool:
    """By its suffix if that is a known one, and otherwise by its first bytes."""
    suffix = name[name.rfind(".") :].lower() if "." in name else ""
    return suffix in image_suffixes() or (suffix not in _other_suffixes() and is_image(path))


@functools.cache
def _other_suffixes() -> frozenset[str]:
    """Of text, sound and video, from Python's own table, which is the same on every machine."""
    kinds = mimetypes.MimeTypes().types_map[True].items()
    others = "text/", "audio/", "video/", "application/json"
    return frozenset(suffix for suffix, kind in kinds if kind.startswith(others))


def _visible(folder: str) -> list[tuple[str, os.DirEntry[str]]]:
    """Entries by name, spelt the same whether macOS or another system wrote them."""
    with os.scandir(folder) as entries:
        named = [(unicodedata.normalize("NFC", entry.name), entry) for entry in entries]
    is_run = any(name == outputs.CONFIG_FILE for name, _ in named) and outputs.is_run(Path(folder))
    hidden = _SYSTEM_NAMES | (outputs.RUN_FILES if is_run else set())
    shown = [
        (name, entry) for name, entry in named if name[0] != "." and name.lower() not in hidden
    ]
    return sorted(shown, key=lambda pair: (pair[0], pair[1].name))
