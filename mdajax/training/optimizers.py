"""The paper's optimiser and schedule, and AdamW for fine-tuning."""

from collections.abc import Callable
from typing import Any

import optax
from flax.traverse_util import path_aware_map

#: From a tree of parameters to one of booleans.
Mask = Callable[[Any], Any]


def sgd(
    learning_rate: optax.Schedule,
    momentum: float,
    weight_decay: float,
    decay_mask: Mask,
    clip_norm: float,
) -> optax.GradientTransformation:
    """Nesterov SGD with coupled L2 decay, which counts toward the gradient's norm."""
    return optax.chain(
        optax.add_decayed_weights(weight_decay, decay_mask),
        clip(clip_norm),
        optax.sgd(learning_rate, momentum, nesterov=True),
    )


def adamw(
    learning_rate: optax.Schedule, momentum: float, weight_decay: float, decay_mask: Mask
) -> optax.GradientTransformation:
    return optax.adamw(learning_rate, momentum, weight_decay=weight_decay, mask=decay_mask)


def cosine(learning_rate: float, steps: int, warmup_share: float) -> optax.Schedule:
    """Rises to `learning_rate` over a share of the steps, and then falls on a cosine."""
    warmup = min(int(warmup_share * steps + 1e-6), steps - 1)
    return optax.warmup_cosine_decay_schedule(0, learning_rate, warmup, steps)


def clip(norm: float) -> optax.GradientTransformation:
    return optax.clip_by_global_norm(norm) if norm else optax.identity()


def scale_classifier(factor: float) -> optax.GradientTransformation:
    return optax.masked(optax.scale(factor), mask(lambda path: "classifier" in path))


def mask(selects: Callable[[tuple[Any, ...]], bool]) -> Mask:
    """From a test of a path, such as ("head0", "block2", "unit0", "conv1", "kernel")."""
    return lambda params: path_aware_map(lambda path, _: selects(path), params)
