"""Policies that draw pixel operations for each image."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mdajax.augment.geometry import random_pixels
from mdajax.augment.magnitudes import INCREASING, Magnitudes, Span
from mdajax.augment.operations import OPERATIONS, Choice, apply_operations
from mdajax.augment.protocol import Labelled
from mdajax.checks import check_batch, check_range
from mdajax.errors import unknown_name


def randaugment(
    key: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    *,
    num_ops: int = 2,
    magnitude: ArrayLike = 5,
    table: Magnitudes = INCREASING,
) -> Labelled:
    """RandAugment (Cubuk et al. 2020), drawn afresh for each image.

    Args:
        key: a random key.
        images: [B, H, W, 3] floats in [0, 1]. The operations work on 8 bits, as Pillow's do, so
            the result is rounded to 256 levels and carries no gradient.
        labels: [B, C] class probabilities, returned as they are.
        num_ops: how many operations to apply in turn, drawn uniformly with replacement. Static.
        magnitude: their strength, from 0 to 10. May be traced.
        table: the operations to draw from, and what the magnitude means for each.
    """
    check_batch(images, labels)
    check_range("num_ops", num_ops, 0)
    check_range("magnitude", magnitude, 0, 10)
    for name in table:
        if name not in OPERATIONS:
            raise unknown_name("operation", name, OPERATIONS)
    if not table:
        raise ValueError("table must name at least one operation.")
    return _randaugment(key, images, magnitude, num_ops, tuple(table.items())), labels


@partial(jax.jit, static_argnames=("num_ops", "spans"))
def _randaugment(
    key: jax.Array,
    images: jax.Array,
    magnitude: ArrayLike,
    num_ops: int,
    spans: tuple[tuple[str, Span], ...],
) -> jax.Array:
    def apply_round(pixels: jax.Array, key: jax.Array) -> tuple[jax.Array, None]:
        return apply_operations(pixels, _draw(key, pixels.shape, magnitude, dict(spans))), None

    pixels = jnp.round(images.astype(jnp.float32).clip(0, 1) * 255).astype(jnp.uint8)
    pixels, _ = jax.lax.scan(apply_round, pixels, jax.random.split(key, num_ops))
    return (pixels.astype(jnp.float32) / 255).astype(images.dtype)


def _draw(
    key: jax.Array, shape: tuple[int, ...], magnitude: ArrayLike, table: Magnitudes
) -> Choice:
    count, height, width, _ = shape
    row_key, sign_key, centre_key = jax.random.split(key, 3)
    row = jax.random.randint(row_key, (count,), 0, len(table))
    start, end, mirrored = jnp.array(list(table.values()), jnp.float32)[row].T
    sign = jnp.where((mirrored > 0) & jax.random.bernoulli(sign_key, shape=(count,)), -1, 1)
    return Choice(
        operation=jnp.array([OPERATIONS.index(name) for name in table])[row],
        amount=start + sign * (end - start) * jnp.clip(magnitude, 0, 10) / 10,
        centre=random_pixels(centre_key, count, (height, width)),
    )
