"""Augmentations that hide part of an image."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mdajax.augment.batches import on_whole_batch
from mdajax.augment.geometry import cut_out, paint_box, random_pixels
from mdajax.augment.protocol import Labelled
from mdajax.checks import checked_amount

MIN_ERASED_AREA = 0.02

_MAX_ASPECT, _ATTEMPTS = 3.3, 10


@on_whole_batch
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
        images: [B, H, W, 3] or grey, as uint8 or floats in [0, 1].
        labels: [B, C] class probabilities, returned as they are.
        side: in pixels, before the edges cut it. May be traced.
        fill: a grey level or an RGB colour; the data's mean is 0 once standardised.
    """
    return _cutout(key, images, checked_amount("side", side, 0), _colour(fill)), labels


@on_whole_batch
def random_erasing(
    key: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    *,
    probability: ArrayLike = 0.5,
    max_area: ArrayLike = 1 / 3,
    fill: float | Sequence[float] = 0.5,
) -> Labelled:
    """Random erasing (Zhong et al. 2020): paints a box that lies wholly inside the image.

    Args:
        key: a random key.
        images: [B, H, W, 3] or grey, as uint8 or floats in [0, 1].
        labels: [B, C] class probabilities, returned as they are.
        probability: each image's chance of getting a box. May be traced.
        max_area: a box hides from 2% up to this share, at an aspect of up to 3.3. May be traced.
        fill: a grey level or an RGB colour; the data's mean is 0 once standardised.
    """
    probability = checked_amount("probability", probability, 0, 1)
    max_area = checked_amount("max_area", max_area, MIN_ERASED_AREA, 1)
    return _erase(key, images, probability, max_area, _colour(fill)), labels


def _colour(fill: float | Sequence[float]) -> ArrayLike:
    return fill if isinstance(fill, jax.Array) else np.asarray(fill, np.float32)


@jax.jit
def _cutout(key: jax.Array, images: jax.Array, side: ArrayLike, fill: jax.Array) -> jax.Array:
    fill = fill.astype(images.dtype)
    centres = random_pixels(key, len(images), (images.shape[1], images.shape[2]))
    return jax.vmap(lambda image, centre: cut_out(image, side, centre, fill))(images, centres)


@jax.jit
def _erase(
    key: jax.Array, images: jax.Array, probability: ArrayLike, max_area: ArrayLike, fill: jax.Array
) -> jax.Array:
    size = images.shape[1], images.shape[2]

    def erase(key: jax.Array, image: jax.Array) -> jax.Array:
        shape_key, place_key = jax.random.split(key)
        areas, aspects = jax.random.uniform(shape_key, (2, _ATTEMPTS, 1))
        areas = (MIN_ERASED_AREA + areas * (max_area - MIN_ERASED_AREA)) * size[0] * size[1]
        extents = jnp.round(
            jnp.sqrt(areas * _MAX_ASPECT ** ((2 * aspects - 1) * jnp.array([1, -1])))
        )
        fits = (extents < jnp.array(size)).all(1)
        extent, draws = extents[fits.argmax()], jax.random.uniform(place_key, (3,))
        corner = jnp.floor(draws[:2] * (jnp.array(size) - extent + 1))
        extent *= fits.any() & (draws[2] < probability)
        return paint_box(image, corner + extent // 2, extent, fill.astype(image.dtype))

    return jax.vmap(erase)(jax.random.split(key, len(images)), images)
