"""TeachAugment's pure losses."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mdajax.augment.teach import adversarial_loss, sliced_wasserstein
from mdajax.augment.teach.losses import sort_rows, sort_without_gathers

KEY = jax.random.key(0)
IMAGES = np.random.RandomState(0).randn(11, 5, 9, 3).astype(np.float32)
FIRST = jnp.eye(3)[:1]

distance = jax.jit(sliced_wasserstein)


def value_and_gradient(logits, smoothing):
    return jax.value_and_grad(lambda x: adversarial_loss(x[None], FIRST, smoothing=smoothing)[0])(
        jnp.array(logits, float)
    )


@pytest.mark.parametrize(
    ("smoothing", "loss", "gradient"),
    [
        (0.0, 1.856584, (0.843795, -0.616863, -0.226931)),
        (0.1, 1.738285, (0.782682, -0.572100, -0.210583)),
    ],
)
def test_the_adversarial_loss_has_its_worked_values(smoothing, loss, gradient):
    actual, slope = value_and_gradient([2, 0, -1], smoothing)
    np.testing.assert_allclose([actual, *slope], [loss, *gradient], atol=2e-6)
    even = adversarial_loss(jnp.zeros((1, 10)), jnp.eye(10)[:1], smoothing=smoothing)
    np.testing.assert_allclose(even, 0.105361, atol=1e-6)


def test_the_adversarial_loss_does_not_saturate():
    loss, slope = value_and_gradient([200, 0, 0], 0.0)
    np.testing.assert_allclose([loss, *slope], [200 - np.log(2), 1, -0.5, -0.5], rtol=1e-4)


def test_with_the_target_as_teacher_the_true_logit_is_pulled_toward_one_half():
    def both(x):
        return (adversarial_loss(x, FIRST) + optax.softmax_cross_entropy(x, FIRST)).sum()

    logits = jnp.array([[2.0, 0, -1]])
    assert jax.grad(both)(logits)[0, 0] == pytest.approx(2 * 0.843795 - 1, abs=1e-5)


def test_the_colour_term_compares_each_position_across_the_batch():
    assert distance(KEY, IMAGES, IMAGES[::-1]) == pytest.approx(0, abs=1e-9)
    assert distance(KEY, IMAGES, IMAGES[:, ::-1]) > 0.1
    shift = np.float32([0.3, -0.4, 1.2])
    shifted = sliced_wasserstein(KEY, IMAGES, IMAGES + shift, num_directions=4096)
    assert shifted == pytest.approx(shift @ shift / 3, rel=0.05)


def test_the_colour_term_and_its_gradient_equal_the_definition():
    directions = jax.random.normal(KEY, (3, 128))
    directions /= jnp.linalg.norm(directions, axis=0)

    def definition(others):
        return jnp.mean((jnp.sort(IMAGES @ directions, 0) - jnp.sort(others @ directions, 0)) ** 2)

    others = np.tanh(IMAGES) + 0.1
    value, gradient = jax.value_and_grad(distance, 2)(KEY, IMAGES, others)
    assert value == pytest.approx(float(definition(others)), rel=1e-5)
    np.testing.assert_allclose(gradient, jax.grad(definition)(others), atol=1e-6)


@pytest.mark.parametrize("count", [1, 2, 7, 128, 130])
def test_sorting_agrees_with_numpy_for_any_batch(count):
    values = np.random.RandomState(0).randn(count, 50).round(2).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(sort_rows)(values), np.sort(values, axis=0))


def test_the_accelerators_sort_has_the_plain_sorts_gradient():
    values, weights = np.random.RandomState(0).randn(2, 7, 5).astype(np.float32)
    ours, plain = (
        jax.grad(lambda x, sort=sort: (sort(x) ** 2 * weights).sum())(values)
        for sort in (sort_without_gathers, lambda x: jnp.sort(x, 0))
    )
    np.testing.assert_allclose(ours, plain, rtol=1e-6)
