import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mdajax.data.order import Order


def epoch(order, number):
    steps = len(order.labels) // order.batch_size
    return np.concatenate([order.view_rows(number * steps + s)[:, 0] for s in range(steps)])


@given(st.integers(33, 99), st.integers(1, 32), st.integers(0, 2**31 - 2))
def test_each_epoch_and_seed_is_a_new_shuffle_without_repeats(count, batch_size, seed):
    order, other = (Order(np.zeros(count), batch_size, s, balance=True) for s in (seed, seed + 1))
    epochs = [tuple(rows) for rows in (epoch(order, 0), epoch(order, 1), epoch(other, 0))]
    assert [len(set(rows)) for rows in epochs] == [count - count % batch_size] * 3
    assert len(set(epochs)) == 3


def test_distinct_sources_see_the_images_that_single_view_training_would():
    three, one = Order(np.zeros(50), 4, 7, range(3)), Order(np.zeros(50), 4, 7)
    views = np.concatenate([three.view_rows(step).T for step in range(9)])
    np.testing.assert_array_equal(views, [one.view_rows(step)[:, 0] for step in range(27)])


def test_unequal_classes_get_equal_parts_and_every_example_comes_in_time():
    labels = np.repeat([0, 1, 2], [100, 17, 3])
    epochs = [epoch(Order(labels, 8, 0, balance=True), number) for number in range(25)]
    assert all(np.bincount(labels[rows]).tolist() == [40] * 3 for rows in epochs)
    assert len(np.unique(epochs)) == 120
