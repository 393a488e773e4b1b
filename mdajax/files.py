"""Writing files so that a crash or a full disk leaves either the old content or the new."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes any error of the operating system's name `path`, which a full disk's does not."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_atomically(path: Path, content: bytes) -> None:
    """Replaces `path` in one step, once all of `content` is on disk."""
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Writes readable JSON atomically."""
    write_atomically(path, (json.dumps(value, indent=2) + "\n").encode())
