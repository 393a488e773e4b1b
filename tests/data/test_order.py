import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mdajax.data.order import batch_rows, view_rows


@given(st.integers(33, 99), st.integers(1, 32), st.integers(0, 2**31 - 2))
def test_each_epoch_and_seed_is_a_new_shuffle_without_repeats(count, batch_size, seed):
    per_epoch = count // batch_size

    def epoch(number, seed):
        steps = range(number * per_epoch, (number + 1) * per_epoch)
        return tuple(np.concatenate([batch_rows(count, batch_size, seed, s) for s in steps]))

    epochs = [epoch(0, seed), epoch(1, seed), epoch(0, seed + 1)]
    assert [len(set(rows)) for rows in epochs] == [per_epoch * batch_size] * 3
    assert len(set(epochs)) == 3


def test_distinct_sources_see_the_images_that_single_view_training_would():
    views = np.concatenate([view_rows(50, 4, 7, step, range(3)).T for step in range(9)])
    np.testing.assert_array_equal(views, [batch_rows(50, 4, 7, step) for step in range(27)])
