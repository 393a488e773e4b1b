"""A run's folder: its name, which run it belongs to, and who may write to it."""

import contextlib
import dataclasses
import errno
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from mdajax import outputs
from mdajax.config.experiment import Experiment
from mdajax.console import say
from mdajax.errors import UserError
from mdajax.files import write_json
from mdajax.inference.model_files import is_whole
from mdajax.outputs import CONFIG_FILE, MODEL_FOLDER, RESULT_FILE
from mdajax.runs import format1, identity
from mdajax.runs.identity import Description
from mdajax.training import devices

RUNS_FOLDER = Path("runs")


def find_folder(parent: Path, config: ConfigDict, description: Description) -> Path:
    """The folder in `parent` that holds this very run, or else a new one named after it."""
    name = description["identity"]
    for folder in _similar_runs(parent, config):
        with contextlib.suppress(UserError):
            if saved_description(folder).get("identity") == name:
                return folder
    return parent / f"{_title(config)}-{name}"


def find_folder_lazily(
    parent: Path, config: ConfigDict, describe: Callable[[], Description]
) -> Path:
    """As `find_folder`, but reads no data unless there is a similar run to tell apart."""
    if _similar_runs(parent, config):
        return find_folder(parent, config, describe())
    return parent / f"{_title(config)}-{identity.digest(identity.deciding_fields(config))}"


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


def begun_in(folder: Path | None) -> dict[str, Any]:
    """The description of the run in this folder, or nothing if none has begun."""
    if not folder:
        return {}
    outputs.check_local(folder, "--workdir")
    is_run = outputs.is_run(folder)
    saved = devices.on_primary(lambda: saved_description(folder) if is_run else {})
    if devices.host_maximum([is_run and not saved])[0]:  # Hosts may be numbered anew at a restart.
        raise UserError(
            f"Another host holds the run in {folder}, but the first host does not. Put --workdir on"
            " a disk that all hosts share, or copy that folder to each."
        )
    return saved


def finished_result(folder: Path) -> dict[str, Any] | None:
    """The run's result, if that and its model are both there."""
    result = _read(folder / RESULT_FILE, "head_accuracies")
    return result if result and is_whole(folder / MODEL_FOLDER) else None


@dataclasses.dataclass(frozen=True)
class Claim:
    """A run's claim on a folder. All hosts make it together, and the primary one acts.

    `data` is where the folder must not be, or None for a trial among another run's files.
    """

    folder: Path
    description: Description
    data: outputs.Paths | None = ()
    force: bool = False

    @classmethod
    def of(
        cls, experiment: Experiment, folder: Path | None, *, force: bool, is_trial: bool = False
    ) -> "Claim":
        description = identity.describe(experiment)
        name = description["identity"]
        if devices.host_maximum([name != devices.on_primary(lambda: name)])[0]:
            raise UserError("The hosts' settings or data differ, or their code. Give all the same.")
        default = partial(find_folder, RUNS_FOLDER, experiment.config, description)
        data = None if is_trial else experiment.dataset.locations
        return cls(folder or devices.on_primary(default), description, data, force)

    def finished_result(self) -> dict[str, Any] | None:
        """The result, if this run has finished. Refuses a folder that is not its to use."""
        return devices.on_primary(lambda: None if self._check() else finished_result(self.folder))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out. The operating system frees the folder if this process dies."""
        with contextlib.ExitStack() as stack:
            devices.on_primary(partial(self._take, stack))
            yield

    def _take(self, stack: contextlib.ExitStack) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        # A marker file in place of `flock` would outlive a killed job, and keep its successor out.
        lock = filelock.FileLock(self.folder / ".lock", fallback_to_soft=False)
        try:
            stack.enter_context(lock.acquire(blocking=False))
        except filelock.Timeout:
            raise UserError(
                f"A run is still going in {self.folder}. Wait for it, stop it, or use another"
                " --workdir."
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            say(f"{self.folder} is on a disk without locks. Start no second run there.")
        if self._check():  # Again, as another run may have come and gone.
            say("Going on across the changes. The steps that were trained before them are kept.")
            (self.folder / RESULT_FILE).unlink(missing_ok=True)  # It is from before the edits.
        write_json(self.folder / CONFIG_FILE, {**self.description, "devices": devices.describe()})

    def _check(self) -> bool:
        """Says whether the run goes on across edits."""
        if (folder := self.folder).exists() and not folder.is_dir():
            raise UserError(f"{folder} is a file. Give --workdir a folder.")
        if not (folder / CONFIG_FILE).exists():
            if self.data is not None:
                outputs.check_place(folder, "--workdir", self.data)
            if taken := [name for name in sorted(outputs.RUN_FILES) if (folder / name).exists()]:
                raise _not_ours(folder / taken[0])
            return False
        saved = saved_description(folder)
        if conflicts := identity.conflicts(saved, self.description):
            raise UserError(
                f"{folder} holds a different experiment ({'; '.join(conflicts)}). Use another"
                " --workdir, or that experiment's settings and data."
            )
        if (edits := identity.edits(saved, self.description)) and not self.force:
            raise UserError(
                f"{folder} holds a run from before a change ({'; '.join(edits)}). Use another"
                " --workdir to train afresh, or add --force to go on from its checkpoint."
            )
        return bool(edits)


def _read(path: Path, required_key: str) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, FileNotFoundError, IsADirectoryError):
        return None
    return content if isinstance(content, dict) and required_key in content else None


def _not_ours(path: Path) -> UserError:
    return UserError(f"{path} is not from an mdajax run, or is damaged. Use another --workdir.")
