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
    """

    labels: np.ndarray
    batch_size: int
    seed: int
    sources: Sequence[int] = (0,)
    balance: bool = False

    def view_rows(self, step: int) -> np.ndarray:
        """The [B, N] rows of a step's views."""
        first = step * (max(self.sources) + 1)
        return np.stack([self._batch(first + source) for source in self.sources], axis=1)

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
