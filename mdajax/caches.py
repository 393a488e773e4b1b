"""Where mdajax keeps what only saves time. All of it is safe to delete."""

import contextlib
from pathlib import Path

import platformdirs

MAX_PROGRAM_BYTES = 2**30


def program_folder() -> Path:
    """For compiled programs."""
    return platformdirs.user_cache_path("mdajax") / "compiled"


def trim(folder: Path, limit: int = MAX_PROGRAM_BYTES) -> None:
    """Keeps the files last used. JAX's own limit would list the folder for every program."""
    with contextlib.suppress(OSError):  # Another command may be trimming it too.
        files = [(path.stat(), path) for path in folder.iterdir()]
        for about, path in sorted(files, key=lambda f: -max(f[0].st_atime, f[0].st_mtime)):
            if about.st_size > limit:
                path.unlink()
            else:
                limit -= about.st_size
