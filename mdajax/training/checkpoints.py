"""Saving and restoring the train state with Orbax, independent of the number of devices."""

import hashlib
import itertools
import json
import os
import re
import shutil
import uuid
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mdajax.console import say
from mdajax.errors import OUT_OF_ROOM, UserError
from mdajax.training.state import Snapshot, TrainState

FORMAT_VERSION = 2

_KEPT = 2

_opened = itertools.count()


class Damaged(Exception):
    """A checkpoint is missing, or is not what was saved."""


def save(directory: Path, snapshot: Snapshot) -> None:
    """Saves a snapshot of NumPy arrays, and keeps the one before it if there is room."""
    arrays, path = _by_name(snapshot.state), directory.absolute() / str(int(snapshot.state.step))
    about = {"seconds": snapshot.seconds, "checksum": _checksum(arrays, snapshot.seconds)}
    try:
        _write(path, arrays, about)
    except OSError as error:
        if error.errno not in OUT_OF_ROOM or not _remove_all_but(1, directory):
            raise
        _write(path, arrays, about)
    _remove_all_but(_KEPT, directory)


def restore(directory: Path, initial: TrainState) -> Snapshot:
    """The latest snapshot that is whole, or else `initial`. Damaged ones are renamed."""
    expected = _by_name(initial := jax.device_get(initial))
    for path in _saved(directory):
        try:
            arrays, seconds = read(path)
        except Damaged:
            aside = path.rename(f"{path}.damaged-{uuid.uuid4().hex[:4]}")
            source = "the one before it" if _saved(directory) else "the start"
            say(f"The checkpoint {path} is damaged, and now {aside.name}. Going on from {source}.")
            continue
        if jax.tree.map(np.shape, arrays) != jax.tree.map(np.shape, expected):
            raise UserError(f"{directory} holds another model. Use a new --workdir.")
        leaves = [np.asarray(arrays[name], leaf.dtype) for name, leaf in expected.items()]
        return Snapshot(jax.tree.unflatten(jax.tree.structure(initial), leaves), seconds)
    return Snapshot(initial)


def _saved(directory: Path) -> list[Path]:
    """The complete checkpoints, newest first."""
    paths = [path for path in directory.glob("*") if path.name.isdecimal()]
    return sorted(paths, key=lambda path: -int(path.name))


def _remove_all_but(count: int, directory: Path) -> bool:
    for path in (old := _saved(directory)[count:]):
        shutil.rmtree(path.rename(f"{path}.tmp"))  # So that no half of one is ever found.
    return bool(old)


def _write(path: Path, arrays: dict[str, Any], about: dict[str, Any]) -> None:
    import orbax.checkpoint as ocp

    items = ocp.args.Composite(
        state=ocp.args.StandardSave(arrays),
        about=ocp.args.JsonSave({"format_version": FORMAT_VERSION, **about}),
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _manager(path.parent) as manager:
            manager.save(int(path.name), args=items)
    except Exception as error:  # Orbax passes on the system's errors as text in other types.
        code = getattr(error, "errno", None) or re.search(r"os_error_code='(\d+)", str(error))
        if not code:
            raise
        code = code if isinstance(code, int) else int(code[1])
        raise OSError(code, os.strerror(code), str(path)) from error
    finally:
        for unfinished in path.parent.glob("*tmp*"):
            shutil.rmtree(unfinished, ignore_errors=True)


def read(path: Path) -> tuple[dict[str, Any], float]:
    """One checkpoint's arrays by dotted name, and the seconds that it took to train."""
    try:
        about = json.loads((path / "about/metadata").read_bytes())
        version, seconds = about["format_version"], about["seconds"]
        is_newer = version > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise Damaged from error
    arrays = _read_arrays(path / "state")
    if arrays and version == 1:  # It has no checksum, and SGD's state lies elsewhere.
        return {re.sub(r"^optimizer\.2", "optimizer.1.2", k): v for k, v in arrays.items()}, seconds
    if about.get("checksum") == _checksum(arrays, seconds):  # A later format's covers its number.
        return arrays, seconds
    if is_newer:
        raise UserError(f"{path} was written by a newer mdajax. Upgrade to open it.")
    raise Damaged


def _read_arrays(path: Path) -> dict[str, Any]:
    import orbax.checkpoint as ocp
    from etils import epath

    try:
        return ocp.StandardCheckpointHandler().restore(epath.Path(path.absolute()))
    except (MemoryError, PermissionError):
        raise
    except Exception:  # Orbax raises a bare Exception for unreadable arrays.
        return {}


def _manager(directory: Path) -> Any:
    import orbax.checkpoint as ocp

    # Only the primary host comes here, so Orbax must not wait for the others.
    alone = ocp.options.MultiprocessingOptions(
        active_processes={0}, barrier_sync_key_prefix=str(next(_opened))
    )
    options = ocp.CheckpointManagerOptions(
        create=False,
        enable_async_checkpointing=False,
        multiprocessing_options=alone,
        # Its barrier takes that 0 for a distributed process's id, which on a TPU pod may differ.
        async_options=ocp.AsyncOptions(barrier_sync_fn=lambda **_: None),
    )
    return ocp.CheckpointManager(directory.absolute(), options=options)


def _checksum(arrays: dict[str, Any], seconds: float) -> str:
    digest = hashlib.sha256(f"{FORMAT_VERSION} {seconds!r}".encode())
    for name in sorted(arrays):
        digest.update(f"{name} {np.shape(arrays[name])}".encode())
        digest.update(np.asarray(arrays[name]).tobytes())
    return digest.hexdigest()


def _by_name(state: TrainState) -> dict[str, Any]:
    """Flat, so that the format does not depend on any library's container classes."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
