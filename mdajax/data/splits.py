"""Holding out validation data."""

import dataclasses

import numpy as np

from mdajax.data.dataset import Dataset
from mdajax.errors import UserError


def hold_out(dataset: Dataset, share: float, seed: int) -> Dataset:
    """Moves a share of each class from training to validation, keeping copies on one side."""
    train = dataset.train
    groups = np.arange(len(train)) if train.groups is None else train.groups
    _, firsts = np.unique(groups, return_index=True)
    firsts = np.random.RandomState(seed).permutation(np.sort(firsts))
    by_class = firsts[np.argsort(train.labels[firsts], kind="stable")]
    members = np.split(by_class, np.cumsum(np.bincount(train.labels[firsts]))[:-1])
    chosen = [rows[: min(round(share * len(rows)), len(rows) - 1)] for rows in members]
    held = np.isin(groups, groups[np.concatenate(chosen)])
    if not held.any():
        raise UserError(
            f"The classes are too small to hold out {share:.0%} of them for validation. Add images,"
            " or raise data.validation_share."
        )
    splits = {**dataset.splits, "train": train[~held], "validation": train[held]}
    return dataclasses.replace(dataset, splits=splits)
