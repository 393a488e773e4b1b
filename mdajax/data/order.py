"""The order of training examples, which follows from the seed and the step alone."""

import functools
from collections.abc import Sequence

import numpy as np


def batch_rows(count: int, batch_size: int, seed: int, step: int) -> np.ndarray:
    """The rows that make up a step's batch.

    Each epoch is a new shuffle, and leaves out whichever rows do not fill its last batch.
    """
    epoch, batch = divmod(step, count // batch_size)
    return _shuffle(count, seed, epoch)[batch * batch_size :][:batch_size]


def view_rows(
    count: int, batch_size: int, seed: int, step: int, sources: Sequence[int]
) -> np.ndarray:
    """The [B, N] rows of a step's views. Views with equal `sources` share their images."""
    first = step * (max(sources) + 1)
    return np.stack([batch_rows(count, batch_size, seed, first + s) for s in sources], axis=1)


@functools.lru_cache(maxsize=32)
def _shuffle(count: int, seed: int, epoch: int) -> np.ndarray:
    # RandomState's stream is frozen, so a run resumes exactly under any version of NumPy.
    return np.random.RandomState([seed, epoch]).permutation(count).astype(np.int32)
