"""A run's folder: which experiment it belongs to, and who may write to it."""

import contextlib
import hashlib
import importlib.metadata
import json
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import jax
from ml_collections import ConfigDict

import mdajax
from mdajax.errors import UserError
from mdajax.experiments.build import Experiment
from mdajax.experiments.own_code import own_code_digests
from mdajax.experiments.settings import SETTINGS, to_fields
from mdajax.files import write_json
from mdajax.inference.saved_model import load_model
from mdajax.reporting.metrics import METRICS_FILE, TENSORBOARD_FOLDER
from mdajax.training import devices

CONFIG_FILE, RESULT_FILE, REPORT_FILE = "config.json", "result.json", "report.html"
CHECKPOINT_FOLDER, MODEL_FOLDER, SELECTION_FOLDER = "checkpoints", "model", "selection"
PICTURE_FOLDER, PROFILE_FOLDER = "augmenter", "profile"

_OUTPUTS = (
    CONFIG_FILE,
    RESULT_FILE,
    REPORT_FILE,
    METRICS_FILE,
    CHECKPOINT_FOLDER,
    MODEL_FOLDER,
    SELECTION_FOLDER,
    PICTURE_FOLDER,
    TENSORBOARD_FOLDER,
)
_LIBRARIES = "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy"


def describe(experiment: Experiment) -> dict[str, Any]:
    """The content of `config.json`: the resolved config, and what it ran on."""
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        **experiment.config.to_dict(),
        "data_fingerprint": _fingerprint(experiment),
        "own_code": own_code_digests(experiment),
        "devices": devices.describe(),
        "versions": {"mdajax": mdajax.__version__, "python": platform.python_version(), **versions},
    }


def default_folder(description: Mapping[str, Any]) -> Path:
    """`runs/` and a name that changes exactly when the experiment does."""
    own_code = {f"own_code.{name}": digest for name, digest in description["own_code"].items()}
    return folder_named_after(_identity(description) | own_code)


def check_outside_photos(folder: Path, config: ConfigDict) -> None:
    """A folder that the user did not choose must not lie among their own images."""
    photos = Path(config.data.dir).expanduser().resolve()
    if config.data.name == "folder" and folder.resolve().is_relative_to(photos):
        raise UserError(f"The run would be written into {photos}. Give a --workdir outside it.")


def folder_named_after(fields: Mapping[str, Any]) -> Path:
    """`runs/`, a few settings for people to read, and a digest of them all."""
    # Defaults are left out, so that a field added in a later release renames nothing.
    changed = {k: v for k, v in fields.items() if k not in SETTINGS or v != SETTINGS[k].default}
    digest = hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:8]
    method = fields["method"] if "," in fields["augmentations"] else fields["augmentations"]
    words = fields["data.name"], fields["model.name"], method, f"seed{fields['seed']}", digest
    return Path("runs", re.sub(r"[^\w-]", "_", "-".join(words)))


def finished_result(folder: Path, description: Mapping[str, Any]) -> dict[str, Any] | None:
    """The result, if this experiment has finished here. Refuses a folder that is another's."""
    if not (folder / CONFIG_FILE).exists():
        for name in _OUTPUTS:
            if (folder / name).exists():
                raise _not_ours(folder / name)
        return None
    saved = _read(folder / CONFIG_FILE, "data_fingerprint")
    theirs, ours = _identity(saved), _identity(description)
    differences = [f"{k} is {theirs[k]}, not {v}" for k, v in ours.items() if theirs[k] != v]
    if saved.get("versions") == description["versions"]:  # Otherwise digests do not compare.
        digests = description["own_code"].items()
        differences += [
            f"{k} has other code" for k, v in digests if saved["own_code"].get(k, v) != v
        ]
    if differences:
        raise UserError(
            f"{folder} holds a different experiment ({'; '.join(differences)}). Use another"
            " --workdir, or that experiment's settings."
        )
    return _read(folder / RESULT_FILE, "accuracy") if (folder / RESULT_FILE).exists() else None


@contextlib.contextmanager
def claim(folder: Path, description: Mapping[str, Any]) -> Iterator[None]:
    """Holds the folder for this process. The operating system frees it if the process dies."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --workdir a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"A run is still going in {folder}. Wait for it, stop it, or use another --workdir."
        ) from None
    with held:
        finished_result(folder, description)  # Another run may have come and gone meanwhile.
        write_json(folder / CONFIG_FILE, description)
        yield


def _fingerprint(experiment: Experiment) -> str:
    """Of the content of all that the config only names: the data, and any given weights."""
    teacher = experiment.config.teachaugment.teacher
    given = load_model(teacher).variables if teacher else {}, experiment.recipe.pretrained
    weights = (b"".join(leaf.tobytes() for leaf in jax.tree.leaves(tree)) for tree in given if tree)
    digests = (hashlib.sha256(content).hexdigest()[:16] for content in weights)
    return "+".join([experiment.dataset.fingerprint(), *digests])


def _identity(description: Mapping[str, Any]) -> dict[str, Any]:
    """What can change the result: `steps` stands for the budget, the fingerprint for `data.dir`."""
    fields = to_fields(description)
    return {
        name: fields.get(name, setting.default)
        for name, setting in SETTINGS.items()
        if not setting.incidental and name not in ("epochs", "view_budget", "shrink_batch")
    } | {"data_fingerprint": fields["data_fingerprint"]}


def _read(path: Path, required_key: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        content = None
    if not isinstance(content, dict) or required_key not in content:
        raise _not_ours(path)
    return content


def _not_ours(path: Path) -> UserError:
    return UserError(f"{path} is not from an mdajax run, or is damaged. Use another --workdir.")
