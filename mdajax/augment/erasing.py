"""Augmentations that hide part of an image."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mdajax.augment.geometry import cut_out, random_pixels
from mdajax.augment.protocol import Labelled
from mdajax.checks import check_batch, check_range


def cutout(
    key: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    *,
    side: ArrayLike = 16,
    fill: float | Sequence[float] = 0.5,
) -> Labelled:
    """Cutout (DeVries and Taylor 2017): paints a square around a random pixel of each image.

    Args:
        key: a random key.
        images: [B, H, W, 3] floats in [0, 1].
        labels: [B, C] class probabilities, returned as they are.
        side: in pixels, before the edges cut it. May be traced.
        fill: a grey level or an RGB colour; the data's mean is 0 once standardised.
    """
    check_batch(images, labels)
    check_range("side", side, 0)
    return _cutout(key, images, side, jnp.asarray(fill, images.dtype)), labels


@jax.jit
def _cutout(key: jax.Array, images: jax.Array, side: ArrayLike, fill: jax.Array) -> jax.Array:
    centres = random_pixels(key, len(images), (images.shape[1], images.shape[2]))
    return jax.vmap(lambda image, centre: cut_out(image, side, centre, fill))(images, centres)
