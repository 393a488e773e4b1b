"""Unpacking a user's .zip into the cache, once, so that it can be read as a folder."""

import collections
import contextlib
import errno
import hashlib
import lzma
import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import filelock
import platformdirs

from mdajax.data.listing import MAX_DEPTH
from mdajax.data.streams import with_progress
from mdajax.errors import UserError, counted, damaged_file
from mdajax.files import writing

MAX_MEMBERS, MAX_BYTES = 2_000_000, 2**39
#: Past 1 GiB, the most that an archive may grow by. Photos hardly compress at all.
MAX_RATIO = 200

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_BLOCK = 4096  # What a file takes on disk, at the least.
_DAMAGE = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeDecodeError
_BAD_NAME = errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ

Members = Mapping[str, zipfile.ZipInfo]


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def unpack(path: Path) -> tuple[Path, list[str]]:
    """A folder with the archive's files, and notices of the members that were left out."""
    try:
        _check_count(path)
        with zipfile.ZipFile(path) as archive:
            members, notices = _members(archive, path)
            return _unpack_once(archive, members, path), notices
    except _DAMAGE as error:
        raise damaged_file(path, error) from error
    except NotImplementedError as error:
        raise _refused(path, f"is packed in a way that Python cannot read ({error})") from error
    except OSError as error:
        if error.errno in _BAD_NAME:
            raise _refused(path, f"has a name that cannot be used ({error.strerror})") from error
        if error.errno in (None, errno.EINVAL):  # From bzip2, and from a seek before the start.
            raise damaged_file(path, error.strerror or "invalid data") from error
        raise


def _check_count(path: Path) -> None:
    """By the archive's last record, since opening it would first parse every member's."""
    with path.open("rb") as file:
        end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
    if end and end[zipfile._ECD_ENTRIES_TOTAL] > MAX_MEMBERS:  # type: ignore[attr-defined]
        raise _refused(path, f"has more than the limit of {MAX_MEMBERS:,} members")


def _members(archive: zipfile.ZipFile, path: Path) -> tuple[Members, list[str]]:
    """The ordinary files, by a relative path that cannot lead out of a folder."""
    members, left_out = dict[str, zipfile.ZipInfo](), collections.defaultdict(list)
    for member in archive.infolist():
        name = _name(member).replace("\\", "/")
        parts = [
            part for part in re.sub("^[A-Za-z]:/", "", name).split("/") if part not in ("", ".")
        ]
        if not parts or name.endswith("/") or "__MACOSX" in parts:
            continue
        if member.flag_bits & _ENCRYPTED:
            raise _refused(path, "is encrypted")
        if len(parts) > MAX_DEPTH:
            raise _refused(path, f"has folders nested deeper than the limit of {MAX_DEPTH}")
        if any(part == ".." or os.path.splitdrive(part)[0] for part in parts):
            left_out[f"members of {path} whose names lead out of it"].append(name)
        elif stat.S_ISLNK(member.external_attr >> 16):
            left_out[f"links in {path}"].append(name)
        elif members.setdefault("/".join(parts), member).CRC != member.CRC:
            raise _refused(path, f"has two different files named {name!r}")
    return members, [line for why, own in left_out.items() for line in counted(why, own)]


def _name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so. Anything else is code page 437."""
    if not member.flag_bits & _UTF8_NAME:
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _unpack_once(archive: zipfile.ZipFile, members: Members, path: Path) -> Path:
    """The folder is named after the content, and gets that name only when it is complete."""
    home = platformdirs.user_cache_path("mdajax") / "zips" / _digest(str(path.resolve()))
    folder = home / _digest([(name, m.CRC, m.file_size) for name, m in members.items()])
    home.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(home.with_suffix(".lock")):
        if not _is_complete(folder, members):
            shutil.rmtree(home, ignore_errors=True)  # Earlier versions, and what a crash left.
            _check_size(members, path, home.parent)
            (partial := home / "partial").mkdir(parents=True)
            try:
                _extract(archive, members, partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def _is_complete(folder: Path, members: Members) -> bool:
    """A power cut, or a program that cleans caches, may have taken some files since."""
    try:
        sizes = ((folder / name).stat().st_size == m.file_size for name, m in members.items())
        return folder.is_dir() and all(sizes)
    except OSError:
        return False


def _check_size(members: Members, path: Path, cache: Path) -> None:
    """The stated sizes will do, as zipfile never gives more of a member than it states."""
    size = sum(member.file_size for member in members.values())
    unpacks = f"unpacks to {size / 2**30:,.1f} GiB"
    if size > MAX_BYTES:
        raise _refused(path, f"{unpacks}, over the limit of {MAX_BYTES >> 30} GiB")
    if size > max(2**30, MAX_RATIO * path.stat().st_size):
        raise _refused(path, f"{unpacks}, over the limit of {MAX_RATIO} times its own size")
    if size + _BLOCK * len(members) > (free := shutil.disk_usage(cache).free):
        raise _refused(path, f"{unpacks}, but {cache} has only {free / 2**30:,.1f} GiB free")


def _extract(archive: zipfile.ZipFile, members: Members, folder: Path) -> None:
    for name, member in with_progress(iter(members.items()), len(members), "Unpacking"):
        with writing(target := folder / name):
            target.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, target.open("xb") as file:
                shutil.copyfileobj(source, file)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _refused(path: Path, cause: str) -> UserError:
    return UserError(f"{path} {cause}. Unpack it yourself, and give the folder instead.")
