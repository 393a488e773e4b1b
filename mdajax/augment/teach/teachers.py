"""The classifier that must still recognise what the augmenter makes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mdajax.augment.protocol import Learner


class Teacher(NamedTuple):
    """`init(learner)` gives its weights, `follow(weights, learner)` moves them after a train step,
    and `logits(weights, learner, images)` runs it.
    """

    init: Callable[[Learner], Any]
    follow: Callable[[Any, Learner], Any]
    logits: Callable[[Any, Learner, jax.Array], jax.Array]


def moving_average_teacher(rate: float = 0.999) -> Teacher:
    """An average of the target's parameters, run on batch statistics as the target is.

    The rate warms up, so that a short run's teacher is not mostly its random start.
    """

    def follow(weights: Any, learner: Learner) -> Any:
        kept = jnp.minimum(rate, (1 + learner.step) / (10 + learner.step))
        return jax.tree.map(lambda old, new: new + kept * (old - new), weights, learner.params)

    return Teacher(
        init=lambda learner: learner.params,
        follow=follow,
        logits=lambda weights, learner, images: learner.logits(weights, images),
    )


def fixed_teacher(apply: Callable[[Any, jax.Array], Any], variables: Any) -> Teacher:
    """A trained classifier, called as `apply(variables, images)`."""
    return Teacher(
        init=lambda learner: variables,
        follow=lambda weights, learner: weights,
        logits=lambda weights, learner, images: apply(weights, images),
    )
