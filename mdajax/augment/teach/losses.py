"""The terms of TeachAugment's objective that are not plain cross-entropy."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mdajax.augment.teach.sorting import sort_rows
from mdajax.checks import check_labels, check_range

# Positions sorted at a time, so that their projections stay small.
_CHUNK_POSITIONS = 32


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
    key: jax.Array, images: jax.Array, others: jax.Array, *, num_directions: int = 128
) -> jax.Array:
    """How far apart the colours of two batches are, position by position.

    At each position, both batches' colours are projected on random unit directions and sorted
    across the batch. The result is the mean squared difference of the sorted values.

    Args:
        key: draws the directions.
        images: [B, H, W, 3], standardised.
        others: the same shape.
        num_directions: how many directions. Static.
    """
    chex.assert_rank(images, 4)
    chex.assert_equal_shape([images, others])
    count, height, width, channels = images.shape
    directions = jax.random.normal(key, (channels, num_directions), jnp.float32)
    directions /= jnp.linalg.norm(directions, axis=0)

    def in_chunks(batch: jax.Array) -> jax.Array:
        # The zeros that fill the last chunk are equal in both batches, so they add nothing.
        positions = jnp.asarray(batch, jnp.float32).reshape(count, -1, channels)
        padded = jnp.pad(positions, ((0, 0), (0, -(height * width) % _CHUNK_POSITIONS), (0, 0)))
        return padded.reshape(count, -1, _CHUNK_POSITIONS, channels).swapaxes(0, 1)

    def squared_distance(pair: tuple[jax.Array, jax.Array]) -> jax.Array:
        ours, theirs = (sort_rows((chunk @ directions).reshape(count, -1)) for chunk in pair)
        return jnp.square(ours - theirs).sum()

    total = jax.lax.map(squared_distance, (in_chunks(images), in_chunks(others))).sum()
    return total / count / (height * width * num_directions)
