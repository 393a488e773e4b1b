"""Holding out validation data, and keeping it apart from the training data."""

import dataclasses
import itertools
from collections.abc import Mapping

import numpy as np

from mdajax.data.dataset import Dataset, Examples
from mdajax.errors import UserError

SPLITS = "train", "validation", "test"


def hold_out(dataset: Dataset, share: float, seed: int) -> Dataset:
    """Moves a share of each class from training to validation, keeping copies on one side."""
    train = dataset.train
    groups = _groups(train)
    _, firsts = np.unique(groups, return_index=True)
    firsts = np.random.RandomState(seed).permutation(np.sort(firsts))
    by_class = firsts[np.argsort(train.labels[firsts], kind="stable")]
    members = np.split(by_class, np.cumsum(np.bincount(train.labels[firsts]))[:-1])
    counts = [round(share * len(rows)) for rows in members]
    counts = counts if any(counts) else [1] * len(counts)
    chosen = [rows[: min(n, len(rows) - 1)] for n, rows in zip(counts, members, strict=True)]
    held = np.isin(groups, groups[np.concatenate(chosen)])
    if not held.any():
        raise UserError(
            "The classes are too small to hold out any image for validation. Give each at least"
            " two different ones."
        )
    splits = {**dataset.splits, "train": train[~held], "validation": train[held]}
    return dataclasses.replace(dataset, splits=splits)


def separate_copies(splits: Mapping[str, Examples]) -> tuple[dict[str, Examples], list[str]]:
    """The splits with no file in two of them, and notices of what that left out.

    The later split keeps its copy, unless that would take the earlier one's last of a class.
    """
    splits, notices = dict(splits), []
    for earlier, later in itertools.combinations([s for s in SPLITS if s in splits], 2):
        first = splits[earlier]
        is_copy = np.isin(_groups(first), _groups(splits[later]))
        first = first[~(is_copy & np.isin(first.labels, first.labels[~is_copy]))]
        second = splits[later][~np.isin(_groups(splits[later]), _groups(first))]
        for name, other, kept in (earlier, later, first), (later, earlier, second):
            if count := len(splits[name]) - len(kept):
                notices.append(f"Left out {count:,} {name} files that are also {other} files.")
            splits[name] = kept
    return {split: examples for split, examples in splits.items() if len(examples)}, notices


def _groups(examples: Examples) -> np.ndarray:
    return np.arange(len(examples)) if examples.groups is None else examples.groups
