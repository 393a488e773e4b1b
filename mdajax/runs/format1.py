"""Going on with a run that began in format 1, up to release 0.3.0.

Its checkpoint has learned from the images that were not held out then, so it must keep that split.
"""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from mdajax.data.dataset import Dataset
from mdajax.data.splits import with_validation
from mdajax.outputs import MODEL_FILE, MODEL_FOLDER

#: How such a run was trained, in fields that it did not have.
FIELDS = {"data.groups": "identical", "data.balance": False}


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
