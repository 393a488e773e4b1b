"""Answering a `train` command whose run has finished, without loading JAX or the data.

A note holds the answer, and a stamp of every file that it rests on. If any has been touched, the
command takes the long way, and compares contents.
"""

import argparse
import contextlib
import hashlib
import json
import os
import site
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import mdajax
from mdajax import caches
from mdajax.config.shipped import shipped_configs
from mdajax.files import write_atomically

_PACKAGE = str(Path(mdajax.__file__).parent)
_BEGAN_AT = time.time_ns()
_CLOCK_SLACK = 2 * 10**9  # Some file systems keep time to the second, or two.
_MAX_FILES = 200_000
_VARIABLES = "HF_", "HOME", "JAX_", "MDAJAX_", "PYTHON", "TFDS_", "XDG_"


def recall(flags: argparse.Namespace) -> str:
    """What `remember` was given for this very command, if that still holds."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        note = json.loads(_note(flags).read_bytes())
        if note["stamp"] == _stamp(map(Path, note["paths"]))[0]:
            return str(note["answer"])
    return ""


def remember(flags: argparse.Namespace, answer: str, inputs: Iterable[Path], run: Path) -> None:
    """Keeps no note if an input has changed since this process began, and may have read it."""
    with contextlib.suppress(OSError, ValueError):
        read = [Path(_PACKAGE), *shipped_configs().values(), *inputs]
        if _stamp(read)[1] < _BEGAN_AT - _CLOCK_SLACK:
            paths = [str(path.absolute()) for path in (*read, run)]
            note = {"answer": answer, "paths": paths, "stamp": _stamp(map(Path, paths))[0]}
            caches.program_folder().mkdir(parents=True, exist_ok=True)
            write_atomically(_note(flags), json.dumps(note).encode())


def _note(flags: argparse.Namespace) -> Path:
    variables = sorted(pair for pair in os.environ.items() if pair[0].startswith(_VARIABLES))
    installed = [
        path.stat().st_mtime_ns for path in map(Path, site.getsitepackages()) if path.exists()
    ]
    is_own_config = Path(flags.config or "folder").is_file()  # It would hide a shipped one.
    about = flags, is_own_config, Path.cwd(), variables, sys.executable, _PACKAGE, installed
    return caches.program_folder() / f"finished-{hashlib.sha256(ascii(about).encode()).hexdigest()}"


def _stamp(paths: Iterable[Path]) -> tuple[str, int]:
    """A digest of the names, sizes and times of all files there, and the latest of those times."""
    digest, latest = hashlib.sha256(), 0
    for count, (name, about) in enumerate(_files([str(path) for path in paths])):
        if count > _MAX_FILES:
            raise ValueError("Too many files to be any quicker.")
        times = (about.st_ctime_ns, about.st_mtime_ns) if about else (0,)
        digest.update(ascii((name, about and (about.st_size, about.st_ino), times)).encode())
        latest = max(latest, *times)
    return digest.hexdigest(), latest


def _files(pending: list[str]) -> Iterator[tuple[str, os.stat_result | None]]:
    """Follows links, but enters no folder twice. Paths stay strings, as those are quicker."""
    entered = set()
    while pending:
        try:
            about = os.stat(name := pending.pop())  # noqa: PTH116
        except FileNotFoundError:
            yield name, None
            continue
        is_folder = stat.S_ISDIR(about.st_mode)
        # Python's own byte code changes the time of a folder, and nothing that matters.
        yield name, None if is_folder and name.startswith(_PACKAGE) else about
        if is_folder and (about.st_dev, about.st_ino) not in entered:
            entered.add((about.st_dev, about.st_ino))
            pending += sorted(own.path for own in os.scandir(name) if own.name != "__pycache__")
