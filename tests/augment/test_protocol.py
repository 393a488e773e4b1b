import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax.augment import Augmenter, chain, one_of

KEY = jax.random.key(0)
BATCH = jnp.zeros((900, 1, 1, 3)), jnp.zeros((900, 1))


def append(digit):
    return lambda key, images, labels: (10 * images + digit, 10 * labels + digit)


def applied(augmenter):
    return augmenter.apply(augmenter.init(KEY, *BATCH, None), KEY, *BATCH)


def rememberer(period):
    return Augmenter(
        init=lambda key, images, labels, target: jnp.zeros(()),
        apply=lambda state, key, images, labels: (images, labels),
        update=lambda state, key, images, labels, target: (images.mean(), {"seen": images.mean()}),
        period=period,
    )


def test_chain_applies_in_order():
    assert np.all(applied(chain(append(1), append(2)))[0] == 12)


def test_one_of_chooses_evenly_and_keeps_each_label_with_its_image():
    images, labels = applied(one_of(append(1), append(2), append(3)))
    np.testing.assert_array_equal(images[:, 0, 0, :1], labels)
    np.testing.assert_allclose(np.unique(labels, return_counts=True)[1], [300] * 3, atol=50)


def test_parts_get_different_keys():
    def noise(sign):
        return lambda key, images, labels: (images + sign * jax.random.uniform(key), labels)

    assert np.all(applied(chain(noise(1), noise(-1)))[0] != 0)


@pytest.mark.parametrize(("combine", "seen"), [(chain, 7), (one_of, 0)])
def test_a_learned_part_trains_on_what_it_will_be_given(combine, seen):
    augmenter = combine(append(7), rememberer(period=5))
    state, metrics = augmenter.update(augmenter.init(KEY, *BATCH, None), KEY, *BATCH, None)
    assert (augmenter.period, state[1], metrics["seen"]) == (5, seen, seen)


def test_learned_parts_must_agree_on_their_period():
    with pytest.raises(ValueError, match="period"):
        chain(rememberer(2), rememberer(3))
