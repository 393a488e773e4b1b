import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdajax.augment import cutmix, mixup

KEY = jax.random.key(0)


def white_shares(mix, size, count, alpha=1.0):
    """Mixes a black and a white image under many keys; returns the first's pixels and label."""
    images = jnp.ones((2, *size, 3)).at[0].set(0)
    keys = jax.random.split(KEY, count)
    mixed, labels = jax.vmap(lambda key: mix(key, images, jnp.eye(2), alpha=alpha))(keys)
    return np.asarray(mixed[:, 0]).mean((1, 2, 3), float), np.asarray(labels[:, 0, 1])


@pytest.mark.parametrize("mix", [mixup, cutmix])
def test_the_label_is_the_true_share_of_pixels(mix):
    pixels, labels = white_shares(mix, (15, 22), 1000)
    np.testing.assert_allclose(labels, pixels, atol=1e-6)
    assert labels.std() > 0.1


def test_cutmix_keeps_as_much_as_the_official_box_rule():
    assert 1 - white_shares(cutmix, (32, 32), 4000)[1].mean() == pytest.approx(0.7007, abs=0.01)


@pytest.mark.parametrize("alpha", [0.2, 1.0, 4.0])
def test_mixup_shares_follow_the_beta_distribution(alpha):
    _, shares = white_shares(mixup, (1, 1), 4000, alpha)
    assert shares.mean() == pytest.approx(0.5, abs=0.02)
    assert shares.var() == pytest.approx(1 / (8 * alpha + 4), rel=0.08)


@given(st.integers(0, 2**31))
def test_each_example_has_its_own_share_and_another_as_its_partner(seed):
    _, labels = mixup(jax.random.key(seed), jnp.zeros((7, 1, 1, 3)), jnp.eye(7))
    assert np.all((labels > 0).sum(0) == 2)
    assert np.all((labels > 0).sum(1) == 2)
    assert len(set(np.diag(labels))) == 7


@pytest.mark.parametrize("mix", [mixup, cutmix])
def test_a_batch_of_one_is_unchanged(mix):
    batch = jax.random.uniform(KEY, (1, 6, 10, 3)), jnp.array([[0.3, 0.7]])
    jax.tree.map(np.testing.assert_array_equal, mix(KEY, *batch), batch)


@pytest.mark.parametrize("mix", [mixup, cutmix])
def test_a_draw_for_the_batch_gives_every_example_the_same_share(mix):
    images = np.eye(3, dtype=np.float32)[:, None, None].repeat(20, 1).repeat(20, 2)
    mixed, labels = mix(jax.random.key(3), images, np.eye(3, dtype=np.float32), per_batch=True)
    np.testing.assert_allclose(mixed.mean((1, 2)), labels, atol=1e-5)
    assert np.ptp(np.diag(labels)) < 1e-6 < 1 - labels[0, 0]
