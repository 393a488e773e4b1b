"""Where mdajax may write: the one rule behind every `--output` and `--workdir`.

Nothing goes inside the data or among a run's own files, and an existing file is replaced only by
another of its own kind, unless the user says so.
"""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from mdajax.errors import UserError

CONFIG_FILE, RESULT_FILE, REPORT_FILE = "config.json", "result.json", "report.html"
METRICS_FILE, TENSORBOARD_FOLDER = "metrics.jsonl", "tensorboard"
CHECKPOINT_FOLDER, MODEL_FOLDER, SELECTION_FOLDER = "checkpoints", "model", "selection"
PICTURE_FOLDER, PROFILE_FOLDER, FEATURE_FOLDER = "augmenter", "profile", "features.partial"
AUDIT_FILE = "audit.csv"
RUN_FILES = frozenset(
    {CONFIG_FILE, RESULT_FILE, REPORT_FILE, METRICS_FILE, TENSORBOARD_FOLDER, AUDIT_FILE}
    | {CHECKPOINT_FOLDER, MODEL_FOLDER, SELECTION_FOLDER, PICTURE_FOLDER, PROFILE_FOLDER}
    | {FEATURE_FOLDER}
)
MODEL_FILE, WEIGHTS_FILE, TRAINED_ON_FILE = "model.json", "weights.safetensors", "trained_on.bin"
PROTOTYPES_FILE = "prototypes.safetensors"

_MAX_OWN_BYTES = 2**31

#: Says from a file's content whether it is a command's own kind of output.
Kind = Callable[[bytes], bool]
Paths = Iterable[str | os.PathLike[str]]


def is_run(folder: Path) -> bool:
    """Whether a run has begun in this folder."""
    config = folder / CONFIG_FILE
    return config.is_file() and b'"data_fingerprint"' in config.read_bytes()


def check_local(path: Path, flag: str) -> None:
    """Refuses a URL, which would become a local folder such as `gs:` and be lost with the host."""
    if url := re.match(r"([A-Za-z][\w+.-]+):[/\\]", str(path)):
        raise UserError(
            f"{flag} must be on a disk, not at {url[1]}://. Mount that storage, and give the"
            " mounted folder."
        )


def check_place(path: Path, flag: str, data: Paths = ()) -> None:
    """Refuses a file or folder inside the `data`, or among the files of a run or a saved model."""
    check_local(path, flag)
    for place in _spellings(path):
        for folder in (own for given in data for own in _spellings(Path(given).expanduser())):
            if place.is_relative_to(folder):
                raise UserError(f"{path} is inside the data, {folder}. Give a {flag} outside it.")
        for part in place, *place.parents:
            name, parent = part.name.lower(), part.parent
            of_model = name in (MODEL_FILE, WEIGHTS_FILE, TRAINED_ON_FILE, PROTOTYPES_FILE)
            if (name in RUN_FILES and is_run(parent)) or (
                of_model and (parent / MODEL_FILE).exists()
            ):
                raise UserError(f"{part} belongs to a run or a model. Give another {flag}.")


def check_output(path: Path, kind: Kind, data: Paths = (), *, force: bool = False) -> None:
    """Refuses to write a file where that could lose anything."""
    check_local(path, "--output")
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise UserError(f"{path} must be a file in a folder that exists. Give another --output.")
    check_place(path, "--output", data)
    check_replaceable(path, kind, force=force)


def check_replaceable(path: Path, kind: Kind, *, force: bool = False) -> None:
    size = path.stat().st_size if path.exists() else 0
    if size and not force and not (size < _MAX_OWN_BYTES and kind(path.read_bytes())):
        raise UserError(
            f"{path} exists, and is not this command's kind of output. Choose another name, or add"
            " --force to replace it."
        )


def _spellings(path: Path) -> set[Path]:
    """Where a link lies, and where it leads: writing replaces the first and hides the second."""
    real = Path(os.path.realpath(path))
    return {real, Path(os.path.realpath(path.parent), path.name)} if path.is_symlink() else {real}
