"""The order of training examples, which follows from the seed and the step alone."""

import itertools
from collections.abc import Iterator

import numpy as np


def shuffled_batches(count: int, batch_size: int, seed: int, start: int) -> Iterator[np.ndarray]:
    """Row numbers for each step from `start` on, without end.

    Each epoch is a new shuffle, and leaves out whichever rows do not fill its last batch.
    """
    per_epoch = count // batch_size
    first_epoch, skipped = divmod(start, per_epoch)
    for epoch in itertools.count(first_epoch):
        # RandomState's stream is frozen, so a run resumes exactly under any version of NumPy.
        order = np.random.RandomState([seed, epoch]).permutation(count).astype(np.int32)
        yield from order[: per_epoch * batch_size].reshape(per_epoch, batch_size)[skipped:]
        skipped = 0
