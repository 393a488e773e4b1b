"""The order of training examples, which follows from the seed and the step alone."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Order:
    """Each epoch is a new shuffle, and leaves out whichever rows do not fill its last batch.

    Attributes:
        sources: which of a step's batches each view takes. Equal ones share their images.
        balance: give every class an equal part of each epoch, by repeating the rarer ones.
        alternate_flip: whether training mirrors images as `view_flips` says.
    """

    labels: np.ndarray
    batch_size: int
    seed: int
    sources: Sequence[int] = (0,)
    balance: bool = False
    alternate_flip: bool = False

    def view_rows(self, step: int) -> np.ndarray:
        """The [B, N] rows of a step's views."""
        first = step * (max(self.sources) + 1)
        return np.stack([self._batch(first + source) for source in self.sources], axis=1)

    def view_flips(self, step: int) -> np.ndarray:
        """[B, N]: which to mirror, so that each image changes side in every epoch (Jordan 2024)."""
        first, per_epoch = step * (max(self.sources) + 1), len(self.labels) // self.batch_size
        turns = [
            (first + source) // per_epoch + self.sources[:k].count(source)
            for k, source in enumerate(self.sources)
        ]
        return (_first_sides(self)[self.view_rows(step)] + turns) % 2 == 1

    def _batch(self, number: int) -> np.ndarray:
        epoch, batch = divmod(number, len(self.labels) // self.batch_size)
        return _epoch_rows(self, epoch)[batch * self.batch_size :][: self.batch_size]


@functools.lru_cache(maxsize=32)
def _epoch_rows(order: Order, epoch: int) -> np.ndarray:
    # RandomState's stream is frozen, so a run resumes exactly under any version of NumPy.
    draws, count = np.random.RandomState([order.seed, epoch]), len(order.labels)
    rows = draws.permutation(count).astype(np.int32)
    _, sizes = np.unique(order.labels, return_counts=True)
    if not order.balance or sizes.min() == sizes.max():
        return rows
    members = np.split(rows[np.argsort(order.labels[rows], kind="stable")], np.cumsum(sizes)[:-1])
    quota = -(-count // len(sizes))
    return draws.permutation(np.concatenate([np.resize(own, quota) for own in members]))[:count]


@functools.lru_cache(maxsize=1)
def _first_sides(order: Order) -> np.ndarray:
    return np.random.RandomState([order.seed, 0, 1]).randint(2, size=len(order.labels))
