"""A run's folder: its name, which run it belongs to, and who may write to it."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from mdajax import outputs
from mdajax.config.settings import SETTINGS, to_fields
from mdajax.errors import UserError
from mdajax.files import write_json
from mdajax.inference.saved_model import is_whole
from mdajax.outputs import CONFIG_FILE, MODEL_FOLDER, RESULT_FILE
from mdajax.runs import format1, identity
from mdajax.runs.identity import Description
from mdajax.training import devices

RUNS_FOLDER = Path("runs")


def find_folder(parent: Path, config: ConfigDict, description: Description) -> Path:
    """The folder in `parent` that holds this very run, or else a new one named after it."""
    name = identity.identity(description)
    for folder in _similar_runs(parent, config):
        with contextlib.suppress(UserError):
            if identity.identity(saved_description(folder)) == name:
                return folder
    return parent / f"{_title(config)}-{name}"


def find_folder_lazily(
    parent: Path, config: ConfigDict, describe: Callable[[], Description]
) -> Path:
    """As `find_folder`, but reads no data unless there is a similar run to tell apart."""
    if _similar_runs(parent, config):
        return find_folder(parent, config, describe())
    fields = {k: v for k, v in to_fields(config).items() if not SETTINGS[k].incidental}
    return parent / f"{_title(config)}-{identity.digest(fields)}"


def _similar_runs(parent: Path, config: ConfigDict) -> list[Path]:
    return sorted(path.parent for path in parent.glob(f"{_title(config)}-*/{CONFIG_FILE}"))


def _title(config: ConfigDict) -> str:
    method = config.method if "," in config.augmentations else config.augmentations
    words = config.data.name, config.model.name, method, f"seed{config.seed}"
    return re.sub(r"[^\w-]", "_", "-".join(words))


def saved_description(folder: Path) -> dict[str, Any]:
    """The folder's `config.json`, in today's format."""
    saved = _read(folder / CONFIG_FILE, "data_fingerprint")
    if saved is None:
        raise _not_ours(folder / CONFIG_FILE)
    return format1.described(saved, folder)


def check(
    folder: Path, description: Description, data: outputs.Paths | None, *, force: bool = False
) -> bool:
    """Refuses a folder that is not this run's to use. Says whether `force` was needed.

    `data` is None for a run that another makes among its own files.
    """
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --workdir a folder.")
    if not (folder / CONFIG_FILE).exists():
        if data is not None:
            outputs.check_place(folder, "--workdir", data)
        if taken := [name for name in sorted(outputs.RUN_FILES) if (folder / name).exists()]:
            raise _not_ours(folder / taken[0])
        return False
    saved = saved_description(folder)
    if conflicts := identity.conflicts(saved, description):
        raise UserError(
            f"{folder} holds a different experiment ({'; '.join(conflicts)}). Use another"
            " --workdir, or that experiment's settings and data."
        )
    edits = identity.edits(saved, description)
    if edits and not force:
        raise UserError(
            f"{folder} holds a run from before a change ({'; '.join(edits)}). Use another"
            " --workdir to train afresh, or add --force to go on from its checkpoint."
        )
    return bool(edits)


def finished_result(folder: Path) -> dict[str, Any] | None:
    """The run's result, if that and its model are both there."""
    result = _read(folder / RESULT_FILE, "head_accuracies")
    return result if result and is_whole(folder / MODEL_FOLDER) else None


@contextlib.contextmanager
def claim(folder: Path, description: Description, recheck: Callable[[], object]) -> Iterator[None]:
    """Holds the folder for this process. The operating system frees it if the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"A run is still going in {folder}. Wait for it, stop it, or use another --workdir."
        ) from None
    with held:
        if recheck():  # Another run may have come and gone meanwhile.
            (folder / RESULT_FILE).unlink(missing_ok=True)  # It is from before the edits.
        write_json(folder / CONFIG_FILE, {**description, "devices": devices.describe()})
        yield


def _read(path: Path, required_key: str) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, FileNotFoundError, IsADirectoryError):
        return None
    return content if isinstance(content, dict) and required_key in content else None


def _not_ours(path: Path) -> UserError:
    return UserError(f"{path} is not from an mdajax run, or is damaged. Use another --workdir.")
