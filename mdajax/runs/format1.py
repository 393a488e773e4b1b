"""Going on with a run that began in format 1, up to release 0.3.0.

Its checkpoint has learned from the images that were not held out then, so it must keep that split.
"""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from mdajax.config.fields import changed, to_fields
from mdajax.config.files import load_config
from mdajax.data.dataset import Dataset
from mdajax.data.splits import with_validation
from mdajax.outputs import MODEL_FILE, MODEL_FOLDER

#: How such a run was trained, in fields that it did not have.
FIELDS = {"data.groups": "identical", "data.balance": False}
#: What the shipped recipes of that release had, where today's differ, by a field that marks each.
_RECIPES: dict[tuple[str, str], dict[str, Any]] = {
    ("folder", "probe.enabled"): {
        "data.image_size": 160,
        "data.eval_scale": 1.2,
        "data.validation_share": 0.1,
        "model.name": "resnet18",
        "model.pretrained": "resnet18.a1_in1k",
        "model.frozen_blocks": 2,
        "model.shared_blocks": 3,
        "model.dropout": 0.5,
        "model.cached_views": 0,
        "probe.enabled": False,
        "augmentations": "trivial_augment",
        "crop.min_area": 0.2,
        "crop.whole": False,
        "label_smoothing": 0.2,
        "view_budget": 10_000,
        "optimizer.classifier_factor": 3,
        "optimizer.family_rate": False,
    },
    ("quickstart", "optimizer.classifier_factor"): {
        "model.name": "wrn10_1",
        "epochs": 6,
        "batch_size": 16,
        "shrink_batch": False,
        "optimizer.name": "sgd",
        "optimizer.schedule": "cosine",
        "optimizer.learning_rate": 0.05,
        "optimizer.classifier_factor": 1,
        "optimizer.momentum": 0.9,
        "optimizer.weight_decay": 5e-4,
    },
}


def as_begun(config: ConfigDict, saved: dict[str, Any]) -> ConfigDict:
    """With the shipped recipe that the run began under, so that the same command resumes it."""
    fields, before = to_fields(config), to_fields(saved)
    for (name, mark), old in _RECIPES.items():
        today = to_fields(load_config(name))
        if fields[mark] == today[mark] != before.get(mark):
            is_todays = {k for k in old if fields[k] == today[k] != before.get(k)}
            return changed(config, {k: old[k] for k in is_todays})
    return config


def described(saved: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A `config.json` of any format, with what format 1 left unsaid."""
    if "format_version" in saved:
        return saved
    data = saved["data"] | {name.removeprefix("data."): value for name, value in FIELDS.items()}
    added = {"format_version": 1, "data": data}
    with contextlib.suppress(OSError, ValueError, KeyError):
        model = json.loads((folder / MODEL_FOLDER / MODEL_FILE).read_bytes())
        added["class_names"] = model["class_names"]
    return saved | added


def hold_out(dataset: Dataset, share: float, seed: int) -> Dataset:
    """The share of each class, rounded, so that a small class may give none."""
    train = dataset.train
    _, firsts = np.unique(train.things, return_index=True)
    firsts = np.random.RandomState(seed).permutation(np.sort(firsts))
    by_class = firsts[np.argsort(train.labels[firsts], kind="stable")]
    members = np.split(by_class, np.cumsum(np.bincount(train.labels[firsts]))[:-1])
    counts = [round(share * len(rows)) for rows in members]
    counts = counts if any(counts) else [1] * len(counts)
    chosen = [rows[: min(n, len(rows) - 1)] for n, rows in zip(counts, members, strict=True)]
    return with_validation(dataset, np.isin(train.things, train.things[np.concatenate(chosen)]))
