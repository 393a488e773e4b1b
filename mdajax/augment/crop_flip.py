"""Crop and flip, the base augmentation that every view starts with."""

from functools import partial

import jax
import jax.numpy as jnp

from mdajax.augment.batches import on_bytes_or_floats
from mdajax.augment.protocol import Labelled
from mdajax.checks import check_range


@on_bytes_or_floats
def random_crop(
    key: jax.Array, images: jax.Array, labels: jax.Array, *, padding: int = 4
) -> Labelled:
    """Shifts each of the [B, H, W, 3] images by up to `padding` pixels each way, over black."""
    check_range("padding", padding, 0)
    return _crop(key, images, padding), labels


@on_bytes_or_floats
def random_flip(key: jax.Array, images: jax.Array, labels: jax.Array) -> Labelled:
    """Mirrors each of the [B, H, W, 3] images left to right with probability one half."""
    return _flip(key, images), labels


@partial(jax.jit, static_argnames="padding")
def _crop(key: jax.Array, images: jax.Array, padding: int) -> jax.Array:
    def crop(padded: jax.Array, corner: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(padded, (corner[0], corner[1], 0), images.shape[1:])

    margin = padding, padding
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * padding + 1)
    return jax.vmap(crop)(jnp.pad(images, ((0, 0), margin, margin, (0, 0))), corners)


@jax.jit
def _flip(key: jax.Array, images: jax.Array) -> jax.Array:
    flipped = jax.random.bernoulli(key, shape=(len(images), 1, 1, 1))
    return jnp.where(flipped, images[:, :, ::-1], images)
