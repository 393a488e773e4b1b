"""The paper's optimiser."""

from typing import Any

import optax
from flax.traverse_util import path_aware_map


def nesterov_sgd(
    *,
    steps: int,
    learning_rate: float,
    momentum: float,
    weight_decay: float,
    warmup_share: float = 0.0,
    decay_batch_norm: bool = True,
    clip_norm: float = 0.0,
) -> optax.GradientTransformation:
    """SGD with Nesterov momentum and coupled L2 decay. The rate rises, then falls on a cosine."""

    def is_decayed(params: Any) -> Any:
        return path_aware_map(
            lambda path, _: decay_batch_norm or "norm" not in str(path[-2]), params
        )

    warmup = int(warmup_share * steps + 1e-6)
    rate = optax.warmup_cosine_decay_schedule(0, learning_rate, min(warmup, steps - 1), steps)
    return optax.chain(
        optax.add_decayed_weights(weight_decay, is_decayed),
        optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity(),
        optax.sgd(rate, momentum, nesterov=True),
    )
