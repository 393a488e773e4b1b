"""Holding out validation data, and keeping each thing's pictures on one side of a split."""

import dataclasses
import itertools
from collections.abc import Mapping

import numpy as np

from mdajax.data.dataset import Dataset, Examples
from mdajax.errors import UserError

SPLITS = "train", "validation", "test"
#: What counts as one thing: a class's subfolder, near-copies, or only identical files.
GROUPINGS = "subfolders", "copies", "identical"


def hold_out(dataset: Dataset, share: float, seed: int) -> Dataset:
    """Moves a share of each class's things to validation: at least one, and never the last."""
    train = dataset.train
    _, firsts, things = np.unique(train.things, return_index=True, return_inverse=True)
    # Numbered in a random order, so that a class gives up its lowest numbers.
    shuffled = np.random.RandomState(seed).permutation(np.argsort(firsts))
    # A thing that is most of its class, as a fixed camera's empty frames may be, comes last.
    is_most = 2 * np.bincount(things) > np.bincount(train.labels)[train.labels[firsts]]
    things = np.argsort(shuffled[np.argsort(is_most[shuffled], kind="stable")])[things]
    pairs = np.unique(things.astype(np.int64) * dataset.num_classes + train.labels)
    held = _choose(pairs // dataset.num_classes, pairs % dataset.num_classes, share)
    return with_validation(dataset, np.isin(things, held))


def _choose(things: np.ndarray, labels: np.ndarray, share: float) -> list[int]:
    """From sorted pairs of a thing and a class that it has pictures in. The rarest picks first."""
    totals, starts = np.bincount(labels), np.searchsorted(things, np.arange(things[-1] + 2))
    members = np.split(things[np.argsort(labels, kind="stable")], np.cumsum(totals)[:-1])
    left, held = totals.copy(), set[int]()
    for label in np.argsort(totals, kind="stable"):
        kept = totals[label] - max(1, round(share * totals[label]))
        for thing in members[label].tolist():
            if left[label] <= kept:
                break
            classes = labels[starts[thing] : starts[thing + 1]]
            if thing not in held and left[classes].min() > 1:
                held.add(thing)
                left[classes] -= 1
    return list(held)


def with_validation(dataset: Dataset, is_held: np.ndarray) -> Dataset:
    """Moves these training rows to validation."""
    if not is_held.any():
        raise UserError(
            "The classes are too small to hold out any image for validation. Give each at least"
            " two pictures that are neither near-copies nor in one thing's subfolder."
        )
    splits = {"train": dataset.train[~is_held], "validation": dataset.train[is_held]}
    return dataclasses.replace(dataset, splits={**dataset.splits, **splits})


def separate_copies(splits: Mapping[str, Examples]) -> tuple[dict[str, Examples], list[str]]:
    """The splits with no picture in two of them, and notices of what that left out.

    The later split keeps its copy, unless that would take the earlier one's last of a class.
    """
    splits, notices = dict(splits), []
    for earlier, later in itertools.combinations([s for s in SPLITS if s in splits], 2):
        first, second = splits[earlier], splits[later]
        is_copy = np.isin(first.things, second.things)
        from_first = is_copy & np.isin(first.labels, first.labels[~is_copy])
        from_second = np.isin(second.things, first.things[~from_first])
        for split, twins, rows in (earlier, second, from_first), (later, first, from_second):
            if rows.any():
                own, other = splits[split], later if split == earlier else earlier
                twin = twins.name(int(np.argmax(twins.things == own.things[rows.argmax()])))
                notices.append(
                    f"Left out {rows.sum():,} {split} files that are copies of {other} files or"
                    f" show the same thing, such as {own.name(int(rows.argmax()))} and {twin}."
                )
                splits[split] = own[~rows]
    return {split: examples for split, examples in splits.items() if len(examples)}, notices


def joined_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Numbers the groups that rows form if they are equal in either array, directly or not."""
    from scipy.sparse import coo_array, csgraph

    ours, theirs = (np.unique(values, return_inverse=True)[1] for values in (first, second))
    count = len(ours)
    edges = coo_array((np.ones(count, bool), (ours, count + theirs)), (2 * count, 2 * count))
    return csgraph.connected_components(edges, directed=False)[1][ours]


def assign_folds(examples: Examples, count: int, seed: int) -> np.ndarray:
    """Each example's fold. A thing stays whole, and goes where its classes are rarest so far."""
    _, firsts, things = np.unique(examples.things, return_index=True, return_inverse=True)
    sizes, totals = np.bincount(things), np.bincount(examples.labels)
    members = np.split(np.argsort(things, kind="stable"), np.cumsum(sizes)[:-1])
    order = np.random.RandomState(seed).permutation(np.argsort(firsts))
    folds, shares = np.zeros(len(things), int), np.zeros((count, len(totals)))
    filled = np.zeros(count)
    for thing in order[np.argsort(-sizes[order], kind="stable")]:
        labels = examples.labels[rows := members[thing]]
        folds[rows] = fold = np.lexsort((filled, shares[:, labels].sum(1)))[0]
        np.add.at(shares[fold], labels, 1 / totals[labels])
        filled[fold] += len(rows)
    return folds


def learnable(labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Whether each example's class is in some other fold too."""
    classes = np.unique(np.stack([labels, folds]), axis=1)[0]
    return np.bincount(classes)[labels] > 1
