"""The paper's optimiser and schedule, AdamW for fine-tuning, and Muon for short runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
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


def muon(
    learning_rate: optax.Schedule,
    momentum: float,
    weight_decay: float,
    decay_mask: Mask,
    *,
    adam_factor: float = 1 / 12,
    iterations: int = 3,
) -> optax.GradientTransformation:
    """Muon (Jordan et al. 2024) on convolution kernels, whose norm stays fixed; AdamW elsewhere."""
    # By default optax would give Muon the matrices alone, and so no convolution.
    by_output = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    orthogonal = optax.contrib.scale_by_muon(
        ns_steps=iterations,
        beta=momentum,
        weight_dimension_numbers=lambda kernels: jax.tree.map(lambda _: by_output, kernels),
    )
    on_kernels = optax.chain(
        orthogonal, optax.scale_by_learning_rate(learning_rate), optax.stateless(_on_sphere)
    )
    on_others = adamw(lambda step: adam_factor * learning_rate(step), 0.9, weight_decay, decay_mask)
    return optax.partition(
        {"kernels": on_kernels, "others": on_others},
        lambda params: jax.tree.map(lambda x: "kernels" if x.ndim == 4 else "others", params),
    )


def _on_sphere(updates: Any, kernels: Any) -> Any:
    """Also rescales each kernel so that its filters have a mean square norm of 1."""

    def rescaled(update: jax.Array, kernel: jax.Array) -> jax.Array:
        norm = jnp.maximum(jnp.linalg.norm(kernel.ravel()), 1e-12)
        return update + kernel * (kernel.shape[-1] ** 0.5 / norm - 1)

    return jax.tree.map(rescaled, updates, kernels)


def linear(learning_rate: float, steps: int, warmup_share: float) -> optax.Schedule:
    """Rises to `learning_rate` over a share of the steps, and then falls evenly to 0."""
    warmup = _warmup_steps(steps, warmup_share)
    rise = optax.linear_schedule(0, learning_rate, warmup)
    fall = optax.linear_schedule(learning_rate, 0, steps - warmup)
    return optax.join_schedules([rise, fall], [warmup])


def cosine(learning_rate: float, steps: int, warmup_share: float) -> optax.Schedule:
    """Rises to `learning_rate` over a share of the steps, and then falls on a cosine."""
    return optax.warmup_cosine_decay_schedule(
        0, learning_rate, _warmup_steps(steps, warmup_share), steps
    )


def _warmup_steps(steps: int, share: float) -> int:
    return min(int(share * steps + 1e-6), steps - 1)


def clip(norm: float) -> optax.GradientTransformation:
    return optax.clip_by_global_norm(norm) if norm else optax.identity()


def scale_classifier(factor: float) -> optax.GradientTransformation:
    return optax.masked(optax.scale(factor), mask(lambda path: "classifier" in path))


def mask(selects: Callable[[tuple[Any, ...]], bool]) -> Mask:
    """From a test of a path, such as ("head0", "block2", "unit0", "conv1", "kernel")."""
    return lambda params: path_aware_map(lambda path, _: selects(path), params)
