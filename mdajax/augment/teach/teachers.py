"""The classifier that must still recognise what the augmenter makes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mdajax.augment.protocol import Target


class Teacher(NamedTuple):
    """`init(target)` gives its weights, `update(weights, target)` moves them after a train step,
    and `logits(weights, target, images)` runs it.
    """

    init: Callable[[Target], Any]
    update: Callable[[Any, Target], Any]
    logits: Callable[[Any, Target, jax.Array], jax.Array]


def moving_average_teacher(rate: float = 0.999) -> Teacher:
    """An average of the target's parameters, run on batch statistics as the target is.

    The rate warms up, so that a short run's teacher is not mostly its random start.
    """

    def update(weights: Any, target: Target) -> Any:
        kept = jnp.minimum(rate, (1 + target.step) / (10 + target.step))
        return optax.incremental_update(target.params, weights, 1 - kept)

    return Teacher(
        init=lambda target: target.params,
        update=update,
        logits=lambda weights, target, images: target.logits(weights, images),
    )


def fixed_teacher(apply: Callable[[Any, jax.Array], Any], variables: Any) -> Teacher:
    """A trained classifier, called as `apply(variables, images)`."""
    return Teacher(
        init=lambda target: variables,
        update=lambda weights, target: weights,
        logits=lambda weights, target, images: apply(weights, images),
    )
