"""Fetching a data set once, into the user's cache."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from mdajax.errors import UserError


def download_once(url: str, checksum: str, name: str, unpack: Callable[[Path, Path], None]) -> Path:
    """The cache folder `name`, which `unpack(archive, folder)` fills if it is not there yet."""
    cache = platformdirs.user_cache_path("mdajax", ensure_exists=True)
    folder = cache / name
    # Jobs that start together wait for one download.
    with filelock.FileLock(cache / f"{name}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                unpacked = Path(scratch, name)
                unpacked.mkdir()
                unpack(_fetch(url, checksum, scratch), unpacked)
                unpacked.rename(folder)
    return folder


def _fetch(url: str, checksum: str, folder: str) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, checksum, path=folder, progressbar=True))
    except (OSError, ValueError) as error:
        cause = type(error).__name__ if isinstance(error, OSError) else "wrong checksum"
        raise UserError(
            f"Could not download {url} ({cause}). Try again, or get the file another way and pass"
            " its folder as --config.data.dir=FOLDER."
        ) from error
