"""Schedules for beta, the weight that heads give to each other's predictions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from mdajax.checks import check_range


class BetaState(NamedTuple):
    """`beta` is [N], one weight for each view; `step` is the number of updates so far."""

    beta: jax.Array
    step: jax.Array


class BetaSchedule(NamedTuple):
    """`init(n)` starts n views off; `update(fit, state)` takes their [N] mean fits on a batch.

    The state may be any pytree with an [N] `beta`. In training, an `update` with a parameter named
    `gradient` gets the loss's with respect to beta, and it may return `state, metrics`.
    """

    init: Callable[[int], Any]
    update: Callable[..., Any]


def adaptive_beta(momentum: float = 0.9) -> BetaSchedule:
    """A moving average of each head's fit, starting at 0 (Hu et al. 2022, Eq. 7).

    Example:
        >>> schedule = adaptive_beta(momentum=0.5)
        >>> schedule.update(jnp.array([1.0, 0.5]), schedule.init(2)).beta.tolist()
        [0.5, 0.25]
    """
    check_range("momentum", momentum, 0, 1)
    return _schedule(0.0, lambda fit, state: momentum * state.beta + (1 - momentum) * fit)


def fixed_beta(value: float) -> BetaSchedule:
    """The same beta throughout: 0 has no distillation, 1 has no labels in the mutual loss."""
    check_range("value", value, 0, 1)
    return _schedule(value, lambda fit, state: state.beta)


def linear_beta(steps: int) -> BetaSchedule:
    """Beta rising evenly from 0 on the first of `steps` steps to 1 on the last."""
    check_range("steps", steps, 1)

    def rise(fit: jax.Array, state: BetaState) -> jax.Array:
        return jnp.full_like(fit, jnp.minimum(1, (state.step + 1) / max(steps - 1, 1)))

    return _schedule(0.0, rise)


def _schedule(start: float, rule: Callable[[jax.Array, BetaState], jax.Array]) -> BetaSchedule:
    def init(num_views: int) -> BetaState:
        return BetaState(jnp.full(num_views, start, jnp.float32), jnp.zeros((), jnp.int32))

    def update(fit: jax.Array, state: BetaState) -> BetaState:
        fit = jnp.asarray(fit, jnp.float32)
        chex.assert_equal_shape(
            [fit, state.beta], custom_message="fit must be [N]: use view_fit(...).mean(-1)."
        )
        return BetaState(rule(jax.lax.stop_gradient(fit), state), state.step + 1)

    return BetaSchedule(init, update)
