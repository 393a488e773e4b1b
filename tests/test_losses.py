import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from mdajax import adaptive_beta, multi_da_loss, view_fit


def random_case(seed, views, batch=3, classes=5):
    random = np.random.RandomState(seed)
    logits = 3 * random.randn(views, views, batch, classes)
    labels = random.dirichlet(np.ones(classes), (views, batch))
    return [array.astype(np.float32) for array in (logits, labels, random.rand(views))]


def total_loss(*arguments, **options):
    return multi_da_loss(*arguments, **options).sum(0).mean()


def test_a_case_worked_by_hand():
    logits = jnp.log(jnp.array([[[0.8, 0.2], [0.5, 0.5]], [[0.6, 0.4], [0.25, 0.75]]]))[:, :, None]
    labels, beta = jnp.array([[1, 0], [0.3, 0.7]])[:, None], jnp.array([0.5, 0.25])
    assert total_loss(logits, labels, beta) == pytest.approx(2.084929, abs=1e-6)
    schedule = adaptive_beta()
    state = schedule.update(view_fit(logits, labels).mean(1), schedule.init(2)._replace(beta=beta))
    np.testing.assert_allclose(state.beta, [0.53, 0.32], atol=1e-6)


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([0.0, 0.5, 1.0]))
def test_the_loss_equals_the_papers_double_sum(seed, views, mutual_weight):
    logits, labels, beta = random_case(seed, views)
    p = softmax(logits.astype(float), -1)
    expected = np.zeros((views, 3))
    for i, k in itertools.product(range(views), repeat=2):
        direct, distilled = (-(y * np.log(p[i, k])).sum(-1) for y in (labels[k], p[k, k]))
        mutual = (1 - beta[k]) * direct + beta[k] * distilled
        expected[i] += direct if i == k else mutual_weight * mutual
    actual = jax.jit(multi_da_loss)(logits, labels, beta, mutual_weight=mutual_weight)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@given(st.integers(0, 999), st.integers(1, 4))
def test_the_fit_is_the_overlap_of_label_and_prediction(seed, views):
    logits, labels, _ = random_case(seed, views)
    overlap = [np.minimum(labels[k], softmax(logits[k, k], -1)).sum(-1) for k in range(views)]
    np.testing.assert_allclose(jax.jit(view_fit)(logits, labels), overlap, atol=1e-6)


def test_no_gradient_reaches_a_teaching_head():
    logits, labels, beta = random_case(0, 3)
    gradient = jax.grad(lambda x: multi_da_loss(x, labels, beta)[0].sum())(logits)
    assert np.all(gradient[1:] == 0)
    assert np.all(np.abs(gradient[0]).sum(-1) > 0)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("extreme", [1e4, -1e9, 3e38, -3e38, -np.inf, np.inf])
def test_extreme_logits_give_finite_values_and_gradients(dtype, extreme):
    logits, labels, beta = random_case(0, 3)
    logits[0, :, :, 1], logits[1, 1, :, 2], logits[2, 2, 0] = extreme, -extreme, extreme
    logits = jnp.asarray(logits).astype(dtype)
    loss, gradient = jax.jit(jax.value_and_grad(total_loss))(logits, labels, beta)
    assert loss.dtype == jnp.float32
    assert all(jnp.isfinite(x).all() for x in (loss, gradient, view_fit(logits, labels)))


def test_a_masked_class_is_as_good_as_absent():
    logits, labels, beta = random_case(0, 2)
    extra = [(0, 0)] * 2 + [(0, 1)]
    masked = np.pad(logits, [(0, 0), *extra], constant_values=-np.inf), np.pad(labels, extra)
    np.testing.assert_allclose(
        multi_da_loss(*masked, beta), multi_da_loss(logits, labels, beta), rtol=1e-6
    )


def test_nan_is_not_hidden():
    logits, labels, beta = random_case(0, 2)
    logits[0, 1, 0, 0] = np.nan
    assert np.isnan(total_loss(logits, labels, beta))


def test_wrong_arguments_say_what_is_expected():
    logits, labels, beta = random_case(0, 2)
    with pytest.raises(ValueError, match="one_hot"):
        multi_da_loss(logits, labels.argmax(-1), beta)
    with pytest.raises(AssertionError, match="N heads, N views"):
        view_fit(logits[0], labels)
    with pytest.raises(AssertionError, match="each view"):
        multi_da_loss(logits, labels, beta[:1])


@given(st.integers(0, 999), st.floats(0.5, 4), st.booleans())
def test_a_temperature_and_the_ensemble_change_only_the_distilled_term(seed, heat, ensemble):
    logits, labels, beta = random_case(seed, 3)
    plain, soft = softmax(np.float64(logits), -1), softmax(np.float64(logits) / heat, -1)
    expected = np.zeros((3, 3))
    for i, k in itertools.product(range(3), repeat=2):
        teacher, share = soft[:, k].mean(0) if ensemble else soft[k, k], beta[k] * (i != k)
        expected[i] -= (1 - share) * (labels[k] * np.log(plain[i, k])).sum(-1)
        expected[i] -= share * heat**2 * (teacher * np.log(soft[i, k])).sum(-1)
    losses = multi_da_loss(logits, labels, beta, temperature=heat, ensemble_teacher=ensemble)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
