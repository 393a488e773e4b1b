"""The terms of TeachAugment's objective that are not plain cross-entropy."""

from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mdajax.checks import check_labels, check_range
from mdajax.cpu.sorting import sort_by_network
from mdajax.shards import Shards

# Projections sorted at a time: a CPU keeps them in its cache, and an accelerator needs many.
_CPU_CHUNK_VALUES, _CHUNK_VALUES = 2**16, 2**22


def adversarial_loss(
    logits: jax.Array, labels: jax.Array, *, smoothing: ArrayLike = 0.0
) -> jax.Array:
    """The non-saturating loss, -sum_k q_k log(1 - p_k): low where the classifier is wrong.

    Args:
        logits: [B, C] outputs of the classifier under attack.
        labels: [B, C] class probabilities.
        smoothing: share of each label spread over all classes to give q. It makes being
            confidently wrong costly too.

    Returns:
        [B] losses, finite however confident the classifier is.
    """
    check_labels(labels, "B, C")
    check_range("smoothing", smoothing, 0, 1)
    chex.assert_equal_shape([logits, labels])
    log_p = jax.nn.log_softmax(jnp.asarray(logits, jnp.float32))
    # Only the top class can have p near 1, where 1 - p is better found as the sum of the others.
    is_top = jax.nn.one_hot(log_p.argmax(-1), log_p.shape[-1], dtype=bool)
    others = jnp.where(is_top, -jnp.inf, log_p)
    log_rest = jnp.where(
        is_top, jax.nn.logsumexp(others, -1, keepdims=True), jnp.log1p(-jnp.exp(others))
    )
    return -(((1 - smoothing) * labels + smoothing / labels.shape[-1]) * log_rest).sum(-1)


def sliced_wasserstein(
    key: jax.Array,
    images: jax.Array,
    others: jax.Array,
    *,
    num_directions: int = 128,
    shards: Shards = Shards(),
) -> jax.Array:
    """How far apart the colours of two batches are, position by position.

    At each position, both batches' colours are projected on random unit directions and sorted
    across the batch. The result is the mean squared difference of the sorted values.

    Args:
        key: draws the directions.
        images: [B, H, W, 3], standardised.
        others: the same shape.
        num_directions: how many directions. Static.
        shards: inside a `pmap`, devices that hold the same batches and share the positions.
    """
    chex.assert_rank(images, 4)
    chex.assert_equal_shape([images, others])
    count, height, width, channels = images.shape
    directions = jax.random.normal(key, (channels, num_directions), jnp.float32)
    directions /= jnp.linalg.norm(directions, axis=0)

    def of_chunk(pair: tuple[jax.Array, jax.Array]) -> jax.Array:
        return _squared_distance(directions, *pair)

    def in_chunks(values: int) -> jax.Array:
        size = max(1, min(values // (count * num_directions), height * width))
        return shards.apply(
            partial(jax.lax.map, of_chunk), (_chunks(images, size), _chunks(others, size))
        ).sum()

    total = jax.lax.platform_dependent(
        cpu=lambda: in_chunks(_CPU_CHUNK_VALUES), default=lambda: in_chunks(_CHUNK_VALUES)
    )
    return total / count / (height * width * num_directions)


def _chunks(images: jax.Array, size: int) -> jax.Array:
    """[chunks, B, size, 3] colours. The zeros that fill the last chunk add no distance."""
    colours = jnp.asarray(images, jnp.float32).reshape(len(images), -1, images.shape[-1])
    padded = jnp.pad(colours, ((0, 0), (0, -colours.shape[1] % size), (0, 0)))
    return padded.reshape(len(images), -1, size, images.shape[-1]).swapaxes(0, 1)


def sort_rows(values: jax.Array) -> jax.Array:
    """Sorts each column of float32 [B, M] values, differentiably."""
    return jax.lax.platform_dependent(values, cpu=sort_by_network, default=sort_without_gathers)


@jax.custom_vjp
def sort_without_gathers(values: jax.Array) -> jax.Array:
    """Its gradient is sorted back into place, where JAX's own would be scattered."""
    return jnp.sort(values, axis=0)


def _sorted_with_rows(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.lax.sort_key_val(values, jax.lax.broadcasted_iota(jnp.int32, values.shape, 0), 0)


def _unsorted(rows: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
    return (jax.lax.sort_key_val(rows, gradient, 0)[1],)


sort_without_gathers.defvjp(_sorted_with_rows, _unsorted)


@jax.custom_jvp
def _squared_distance(directions: jax.Array, *pair: jax.Array) -> jax.Array:
    ours, theirs = (sort_rows((chunk @ directions).reshape(len(chunk), -1)) for chunk in pair)
    return jnp.square(ours - theirs).sum()


@_squared_distance.defjvp
def _gradient_at_once(inputs: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Keeps the small gradient for the backward pass, in place of all the sorted projections."""
    value, gradients = jax.value_and_grad(_squared_distance.fun, (1, 2))(*inputs)
    return value, jnp.vdot(gradients[0], tangents[1]) + jnp.vdot(gradients[1], tangents[2])
