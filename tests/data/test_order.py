from itertools import islice

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mdajax.data.order import shuffled_batches


def take(count, *arguments):
    return np.stack(list(islice(shuffled_batches(*arguments), count)))


@given(st.integers(33, 99), st.integers(1, 32), st.integers(0, 2**31 - 1), st.integers(0, 50))
def test_starting_late_continues_the_same_order(count, batch_size, seed, start):
    unbroken = take(start + 9, count, batch_size, seed, 0)
    np.testing.assert_array_equal(take(9, count, batch_size, seed, start), unbroken[start:])


def test_each_epoch_and_seed_is_a_new_shuffle_without_repeats():
    epochs = [*take(8, 33, 8, 0, 0).reshape(2, 32), take(4, 33, 8, 1, 0).ravel()]
    assert [len(set(epoch)) for epoch in epochs] == [32] * 3
    assert len({tuple(epoch) for epoch in epochs}) == 3
