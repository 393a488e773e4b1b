"""What makes two runs the same: everything that can change the result, and nothing else."""

import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Mapping
from typing import Any

import jax

import mdajax
from mdajax.config.experiment import Experiment
from mdajax.config.fields import all_settings, to_fields
from mdajax.config.parts import METHOD_PARTS
from mdajax.config.settings import SETTINGS
from mdajax.errors import some_of
from mdajax.inference.heads import load_model
from mdajax.runs.plan import backbone_options
from mdajax.runs.user_parts import part_digests
from mdajax.source import source_digest

#: The content of `config.json`: the resolved config, and what it ran on.
Description = Mapping[str, Any]

_LIBRARIES = "jax", "jaxlib", "flax", "optax", "chex", "orbax-checkpoint", "numpy"
_RESOLVED_INTO_STEPS = "epochs", "view_budget", "shrink_batch"


def versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"mdajax": mdajax.__version__, "python": platform.python_version(), **libraries}


def describe(experiment: Experiment) -> dict[str, Any]:
    description: dict[str, Any] = {
        **json.loads(json.dumps(experiment.config.to_dict())),
        "format_version": experiment.format_version,
        "class_names": list(experiment.dataset.class_names),
        "data_fingerprint": _fingerprint(experiment),
        "files_fingerprint": experiment.dataset.files_fingerprint,
        "source": source_digest(),
        "own_code": part_digests(experiment),
        "versions": versions(),
    }
    others = "class_names", "data_fingerprint", "files_fingerprint", "source", "own_code"
    # This digest changes exactly when the run does.
    identity = digest(deciding_fields(description) | {name: description[name] for name in others})
    return description | {"identity": identity}


def program_name(experiment: Experiment, description: Description) -> str:
    """All that decides the compiled steps, but the machine. Empty if that is not known."""
    dataset = experiment.dataset
    fields = deciding_fields(description) | {"seed": 0}  # The train state holds the seed.
    others = [
        description[name] for name in ("source", "versions", "format_version", "data_fingerprint")
    ]
    about = fields, others, dataset.mean, dataset.std, dataset.num_classes, experiment.crop
    return repr((*about, backbone_options(experiment.config))) if experiment.is_pristine else ""


def digest(values: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]


def conflicts(saved: Description, ours: Description) -> list[str]:
    """The differences across which a checkpoint means nothing: in the settings or the data."""
    before, now = to_fields(saved), deciding_fields(ours)
    before = {k: json.loads(json.dumps(own.default)) for k, own in all_settings().items()} | before
    found = [f"{k} is {before[k]}, not {v}" for k, v in now.items() if before[k] != v]
    if any(saved.get(k, ours[k]) != ours[k] for k in ("data_fingerprint", "files_fingerprint")):
        found += _renamed(saved, ours) or ["its images, their classes or the given weights differ"]
    return found


def edits(saved: Description, ours: Description) -> list[str]:
    """The differences that a user may tell a run to go on across: in class names or code.

    Digests of code compare only within one release, as any upgrade changes them.
    """

    def is_same(*libraries: str) -> bool:
        return all(saved["versions"].get(name) == ours["versions"][name] for name in libraries)

    found = _renamed(saved, ours)
    if is_same("mdajax") and saved.get("source", ours["source"]) != ours["source"]:
        found += ["mdajax's own code was edited"]
    if is_same("mdajax", "jax", "flax", "optax"):
        parts = ours["own_code"].items()
        found += [f"{k} has other code" for k, v in parts if saved["own_code"].get(k, v) != v]
    return found


def _renamed(saved: Description, ours: Description) -> list[str]:
    before, now = saved.get("class_names", ours["class_names"]), ours["class_names"]
    if before == now:
        return []
    gone, new = sorted({*before} - {*now}), sorted({*now} - {*before})
    changes = [f"no more {some_of(gone)}"] * bool(gone) + [f"now {some_of(new)}"] * bool(new)
    return [f"the classes changed: {', '.join(changes) or 'their order'}"]


def deciding_fields(config: Any) -> dict[str, Any]:
    """The fields that can change a result: not the logging period, nor an unused part's options.

    `steps` stands for the budget, and the fingerprints for `data.dir`.
    """
    fields, settings = to_fields(config), all_settings()
    used = {*fields["augmentations"].split(","), fields["model.name"]}
    used |= {fields[registry.field] for registry in METHOD_PARTS}
    used |= {"cutout"} if "teachaugment" in used else set()
    resolved = _RESOLVED_INTO_STEPS if fields["steps"] else ()
    return {
        name: fields[name]
        for name, setting in settings.items()
        if (name in SETTINGS or name.partition(".")[0] in used)
        and not (setting.incidental or name in resolved)
    }


def _fingerprint(experiment: Experiment) -> str:
    """Of the content of all that the config only names: the data, and any given weights."""
    teacher = experiment.config.teachaugment.teacher
    given = load_model(teacher).variables if teacher else {}, experiment.recipe.pretrained
    weights = (b"".join(leaf.tobytes() for leaf in jax.tree.leaves(tree)) for tree in given if tree)
    digests = (hashlib.sha256(content).hexdigest()[:16] for content in weights)
    return "+".join([experiment.dataset.fingerprint, *digests])
