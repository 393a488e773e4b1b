"""The paper's optimiser, and AdamW for fine-tuning."""

from collections.abc import Callable
from typing import Any

import optax
from flax.traverse_util import path_aware_map

#: Says of a parameter's path, such as ("head0", "block2", "unit0", "conv1", "kernel"), yes or no.
Selector = Callable[[tuple[Any, ...]], bool]


def make_optimizer(
    *,
    steps: int,
    learning_rate: float,
    momentum: float,
    weight_decay: float,
    name: str = "sgd",
    warmup_share: float = 0.0,
    decay_batch_norm: bool = True,
    clip_norm: float = 0.0,
    classifier_factor: float = 1.0,
) -> optax.GradientTransformation:
    """Nesterov SGD with coupled L2 decay, or AdamW. The rate rises, then falls on a cosine."""
    is_decayed = _mask(lambda path: decay_batch_norm or "norm" not in str(path[-2]).lower())
    clip = optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity()
    warmup = int(warmup_share * steps + 1e-6)
    rate = optax.warmup_cosine_decay_schedule(0, learning_rate, min(warmup, steps - 1), steps)
    # A checkpoint names the optimiser's state by its place in this chain.
    parts = {
        "sgd": (
            optax.add_decayed_weights(weight_decay, is_decayed),
            clip,
            optax.sgd(rate, momentum, nesterov=True),
        ),
        "adamw": (clip, optax.adamw(rate, momentum, weight_decay=weight_decay, mask=is_decayed)),
    }[name]
    boost = optax.masked(optax.scale(classifier_factor), _mask(lambda path: "classifier" in path))
    return optax.chain(*parts, boost)


def _mask(selector: Selector) -> Callable[[Any], Any]:
    return lambda params: path_aware_map(lambda path, _: selector(path), params)
