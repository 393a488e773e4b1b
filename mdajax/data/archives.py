"""Reads named files from a folder or from its .tar.gz alike, extracting nothing to disk."""

import gzip
import tarfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from mdajax.errors import UserError, damaged_file

MAX_FILE_BYTES = 2**31


def read_files(source: Path, names: Collection[str]) -> dict[str, bytes]:
    """The content of whichever of `names` the folder or archive holds."""
    if source.is_dir():
        paths = [source / name for name in names if (source / name).is_file()]
        for path in paths:
            _check_size(path, path.stat().st_size)
        return {path.name: path.read_bytes() for path in paths}
    try:
        return _read_archive(source, names)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise damaged_file(source, f"as a .tar.gz: {error}") from error


def _read_archive(path: Path, names: Collection[str]) -> dict[str, bytes]:
    contents = {}
    with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            _check_size(path / name, member.size)
            if name in names and member.isfile() and (file := archive.extractfile(member)):
                contents[name] = file.read()
        stream.read(2**24)  # gzip verifies its checksum only at the very end.
    return contents


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB. Check data.name and data.dir.")
