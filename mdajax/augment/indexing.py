"""Picking and counting pixels by index. A TPU takes indices one at a time, so there it multiplies.

Both forms of each function give the same values.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_TILE = 16


def take_pixels(image: jax.Array, rows: jax.Array, columns: jax.Array, stretch: float) -> jax.Array:
    """From an [H, W, C] image, its pixels at the [h, w] places, which lie inside it.

    `stretch` bounds how far either index moves for one step across and one step down together.
    """
    multiplied = partial(_multiplied_pixels, stretch=stretch)
    return _by_platform(_gathered_pixels, multiplied, image, rows, columns)


def histograms(image: jax.Array) -> jax.Array:
    """The [3, 256] counts of the values in a uint8 [H, W, 3] image."""
    return _by_platform(_scattered_counts, _multiplied_counts, image)


def look_up(image: jax.Array, tables: jax.Array) -> jax.Array:
    """Each value of a uint8 [H, W, 3] image through its channel's row of the [3, 256] tables."""
    return _by_platform(_gathered_values, _multiplied_values, image, tables)


def _by_platform(indexed: Callable, multiplied: Callable, *arrays: jax.Array) -> jax.Array:
    return jax.lax.platform_dependent(*arrays, tpu=multiplied, default=indexed)


def _gathered_pixels(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    places = rows * image.shape[1] + columns
    return image.reshape(-1, image.shape[-1]).at[places].get(**_IN_BOUNDS)


def _multiplied_pixels(
    image: jax.Array, rows: jax.Array, columns: jax.Array, stretch: float
) -> jax.Array:
    """Each tile of the result comes from one small window, so the work is linear in the pixels."""
    (height, width), channels = rows.shape, image.shape[-1]
    window = [min(side, math.ceil(stretch * (_TILE - 1)) + 2) for side in image.shape[:2]]
    down, across = -(-height // _TILE), -(-width // _TILE)

    def in_tiles(places: jax.Array) -> jax.Array:
        whole = jnp.pad(places, ((0, -height % _TILE), (0, -width % _TILE)), "edge")
        return whole.reshape(down, _TILE, across, _TILE).swapaxes(1, 2).reshape(-1, _TILE**2)

    def of_tile(rows: jax.Array, columns: jax.Array) -> jax.Array:
        top = jnp.minimum(rows.min(), image.shape[0] - window[0])
        left = jnp.minimum(columns.min(), image.shape[1] - window[1])
        source = jax.lax.dynamic_slice(image, (top, left, jnp.zeros_like(top)), (*window, channels))
        lines = _pick("ph,hwc->pwc", jax.nn.one_hot(rows - top, window[0]), source)
        return (lines * jax.nn.one_hot(columns - left, window[1])[..., None]).sum(1)

    tiles = jax.vmap(of_tile)(in_tiles(rows), in_tiles(columns)).astype(image.dtype)
    whole = tiles.reshape(down, across, _TILE, _TILE, channels).swapaxes(1, 2)
    return whole.reshape(down * _TILE, across * _TILE, channels)[:height, :width]


def _scattered_counts(image: jax.Array) -> jax.Array:
    return jnp.zeros(3 * 256, jnp.int32).at[_flat(image)].add(1, **_IN_BOUNDS).reshape(3, 256)


def _multiplied_counts(image: jax.Array) -> jax.Array:
    high, low = _nibbles(image)
    counts = _pick("pch,pcl->chl", high, low.astype(jnp.uint8))
    return counts.reshape(3, 256).astype(jnp.int32)


def _gathered_values(image: jax.Array, tables: jax.Array) -> jax.Array:
    return tables.ravel().at[_flat(image)].get(**_IN_BOUNDS).reshape(image.shape)


def _multiplied_values(image: jax.Array, tables: jax.Array) -> jax.Array:
    high, low = _nibbles(image)
    values = (_pick("pch,chl->pcl", high, tables.reshape(3, 16, 16)) * low).sum(-1)
    return values.reshape(image.shape).astype(tables.dtype)


def _flat(image: jax.Array) -> jax.Array:
    """Each value's place in the flattened tables."""
    offsets = np.tile(256 * np.arange(3, dtype=np.int32), image.shape[1])
    return jnp.ravel(image.reshape(len(image), -1) + offsets)


def _nibbles(image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[pixels, 3, 16] one-hots of each value's high four bits, and of its low four."""
    values = image.reshape(-1, 3)
    return jax.nn.one_hot(values >> 4, 16), jax.nn.one_hot(values & 15, 16)


def _pick(formula: str, one_hots: jax.Array, values: jax.Array) -> jax.Array:
    """An exact product. A TPU's default precision, bfloat16, holds bytes but not other values."""
    precision = "default" if values.dtype == jnp.uint8 else "highest"
    return jnp.einsum(formula, one_hots, values.astype(jnp.float32), precision=precision)
