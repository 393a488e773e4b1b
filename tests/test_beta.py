import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax import adaptive_beta, fixed_beta, linear_beta


def betas_used(schedule, steps, fit=(1.0, 0.5)):
    def step(state, _):
        return schedule.update(jnp.array(fit), state), state.beta

    return jax.lax.scan(step, schedule.init(len(fit)), length=steps)[1]


def test_adaptive_beta_starts_at_zero_and_follows_each_fit():
    expected = [[0, 0], [0.1, 0.05], [0.19, 0.095]]
    np.testing.assert_allclose(betas_used(adaptive_beta(0.9), 3), expected, rtol=1e-6)


def test_fixed_beta_holds_from_the_first_step():
    np.testing.assert_allclose(betas_used(fixed_beta(0.6), 3), np.full((3, 2), 0.6), rtol=1e-6)


def test_linear_beta_spans_the_run_and_then_stays():
    np.testing.assert_allclose(betas_used(linear_beta(5), 6)[:, 0], [0, 0.25, 0.5, 0.75, 1, 1])


@pytest.mark.parametrize(
    ("schedule", "value", "name"),
    [(adaptive_beta, 1.1, "momentum"), (fixed_beta, -0.1, "value"), (linear_beta, 0, "steps")],
)
def test_values_out_of_range_are_named(schedule, value, name):
    with pytest.raises(ValueError, match=name):
        schedule(value)


def test_an_unreduced_fit_is_refused():
    schedule = adaptive_beta()
    with pytest.raises(AssertionError, match="mean"):
        schedule.update(jnp.ones((2, 2)), schedule.init(2))
