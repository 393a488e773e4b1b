"""One pass over a user's files, to learn which decode and which are copies. It is cached."""

import contextlib
import hashlib
import io
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import PIL
import platformdirs
from PIL import Image

from mdajax.data import copies
from mdajax.data.depths import Extremes
from mdajax.data.pictures import PictureCache, decode, open_image_file
from mdajax.data.splits import joined_groups
from mdajax.data.streams import in_chunks
from mdajax.files import write_atomically
from mdajax.source import source_digest

_SIDE = 64  # Enough to tell copies by, and a JPEG decodes faster at a reduced size.
_ROW = np.dtype(
    [
        ("length", "i8"),
        ("digest", "S16"),
        ("size", "i4", 2),
        ("kind", "S7"),
        ("extremes", "f8", 2),
        ("copies", "i8"),
    ]
)


class Inspection(NamedTuple):
    """A row for each file, and why each of the `unreadable` rows is so.

    A row has the file's `length` and `digest`; its `size` if it is small, or else zeros; for more
    than 8 bits the `kind` and `extremes` of its values; and a number that its `copies` share.
    """

    files: np.ndarray
    unreadable: np.ndarray
    errors: np.ndarray

    def extremes(self, rows: np.ndarray) -> list[Extremes]:
        deep = self.files[rows][self.files["kind"][rows] != b""]
        return [Extremes(file["kind"].decode(), *file["extremes"]) for file in deep]


def inspect(paths: Sequence[str], root: Path, cache: PictureCache) -> Inspection:
    """Decodes every file, unless none has changed since last time. `cache` gets the small ones."""
    name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]
    stored = platformdirs.user_cache_path("mdajax") / "folders" / f"{name}.npz"
    stamp = _stamp(paths)
    damaged = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
    with contextlib.suppress(*damaged), np.load(stored) as arrays:
        if arrays["stamp"] == stamp:
            return Inspection(*(arrays[field] for field in Inspection._fields))
    inspection, is_lasting = _inspect(paths, cache)
    if is_lasting:
        np.savez(content := io.BytesIO(), stamp=stamp, **inspection._asdict())
        with contextlib.suppress(OSError):  # Without a cache, the pass is only repeated.
            stored.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(stored, content.getvalue())
    return inspection


def _stamp(paths: Sequence[str]) -> str:
    """Changes whenever a file is written, moved or replaced, even if its date is set back."""
    digest = hashlib.sha256(f"{source_digest('data')} {PIL.__version__}".encode())
    for path in paths:
        try:
            about = os.stat(path)  # noqa: PTH116  (a Path for each of a million files is slow)
            facts = about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns
            digest.update(b"%d %d %d %d;" % facts)
        except OSError:
            digest.update(b";")
    return digest.hexdigest()


def _inspect(paths: Sequence[str], cache: PictureCache) -> tuple[Inspection, bool]:
    """The inspection, and whether it will hold: a disk's or a server's error may pass."""
    files, errors = np.zeros(len(paths), _ROW), dict[int, tuple[str, bool]]()
    blank = copies.signature(Image.new("RGB", (1, 1)))
    signatures = np.empty((len(paths), *blank.shape), blank.dtype)

    def inspect_file(row: int) -> None:
        try:
            with open_image_file(paths[row]) as file:
                digest, length = _digest(file), file.tell()
                picture = decode(file, _SIDE)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            errors[row] = cause, isinstance(error, ValueError | FileNotFoundError)
            signatures[row] = blank
            return
        kind, *extremes = picture.info.get("extremes", ("", 0, 0))
        size = picture.size[::-1] if picture.info["full_side"] == min(picture.size) else (0, 0)
        files[row] = length, digest, size, kind, extremes, 0
        signatures[row] = copies.signature(picture)
        if any(size) and not kind:  # A deep picture must wait for the range of the whole set.
            cache.keep(paths[row], _SIDE, picture)

    in_chunks(inspect_file, len(paths), "Reading images")
    files["copies"] = joined_groups(files["digest"], copies.group_copies(signatures))
    rows = sorted(errors)
    causes = np.array([errors[row][0] for row in rows], str)
    return Inspection(files, np.array(rows, int), causes), all(errors[row][1] for row in rows)


def _digest(file: BinaryIO) -> bytes:
    digest = hashlib.sha256()
    while part := file.read(2**16):
        digest.update(part)
    return digest.digest()[:16]
