"""Fetching a data set once. A download that breaks off is taken up again, now or by a later run."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from mdajax.console import progress_bar
from mdajax.errors import OUT_OF_ROOM, UserError

#: Names a folder for downloads, in place of the user's cache.
FOLDER_VARIABLE = "MDAJAX_DOWNLOADS"


def download_once(url: str, checksum: str, name: str, unpack: Callable[[Path, Path], None]) -> Path:
    """The folder `name`, which `unpack(archive, folder)` fills if it is not there yet."""
    parent = Path(os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_path("mdajax"))
    parent.mkdir(parents=True, exist_ok=True)
    folder, archive = parent / name, parent / f"{name}.partial"
    # Jobs that start together wait for one download.
    with filelock.FileLock(parent / f"{name}.lock"):
        if not folder.exists():
            _fetch(url, checksum.removeprefix("sha256:"), archive)
            with tempfile.TemporaryDirectory(dir=parent) as scratch:
                (unpacked := Path(scratch, name)).mkdir()
                unpack(archive, unpacked)
                unpacked.rename(folder)
            archive.unlink()
    return folder


def _fetch(url: str, checksum: str, path: Path) -> None:
    from huggingface_hub.file_download import http_get

    if path.exists() and _sha256(path) == checksum:
        return
    try:
        with path.open("ab") as file:
            bar = {"displayed_filename": "Downloading", "tqdm_class": progress_bar}
            http_get(url, file, resume_size=file.tell(), **bar)  # type: ignore[arg-type]
    except Exception as error:  # The hub's client passes on its HTTP library's types.
        if getattr(error, "errno", None) in OUT_OF_ROOM:
            raise
        if getattr(error, "response", None) is not None:  # Refused, perhaps for what we have.
            path.unlink()
        raise _failure(url, type(error).__name__) from error
    if _sha256(path) != checksum:
        path.unlink()
        raise _failure(url, "wrong checksum")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _failure(url: str, cause: str) -> UserError:
    return UserError(
        f"Could not download {url} ({cause}). Try again, or get the file another way and pass its"
        " folder as --config.data.dir=FOLDER."
    )
