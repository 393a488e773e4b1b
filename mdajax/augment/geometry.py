"""Warps and boxes on one [H, W, 3] image.

A warp is a [2, 3] matrix that takes an output position (x, y, 1) to its source, as in Pillow's
`Image.transform`. Building the matrix apart from applying it lets all warps share one gather.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mdajax.augment.indexing import take_pixels

GREY = 128

Size = tuple[int, int]


def rotation(size: Size, degrees: ArrayLike) -> jax.Array:
    """Turns counter-clockwise about the centre."""
    y, x = size[0] / 2, size[1] / 2
    cos, sin = jnp.cos(jnp.deg2rad(degrees)), jnp.sin(jnp.deg2rad(degrees))
    return jnp.array([[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]])


def shear_x(size: Size, slope: ArrayLike) -> jax.Array:
    """Moves each row left by `slope` times its distance from the top."""
    return jnp.array([[1.0, slope, 0.0], [0.0, 1.0, 0.0]])


def shear_y(size: Size, slope: ArrayLike) -> jax.Array:
    """Moves each column up by `slope` times its distance from the left."""
    return jnp.array([[1.0, 0.0, 0.0], [slope, 1.0, 0.0]])


def translation_x(size: Size, share: ArrayLike) -> jax.Array:
    """Moves left by a share of the width."""
    return jnp.array([[1.0, 0.0, share * size[1]], [0.0, 1.0, 0.0]])


def translation_y(size: Size, share: ArrayLike) -> jax.Array:
    """Moves up by a share of the height."""
    return jnp.array([[1.0, 0.0, 0.0], [0.0, 1.0, share * size[0]]])


def warp(image: jax.Array, matrix: jax.Array, stretch: float = 2) -> jax.Array:
    """Samples the nearest pixel, in Pillow's 16.16 fixed point. Grey lies beyond the edges.

    `stretch` bounds the sum of the magnitudes in each row of the matrix, but for its shift.
    """
    height, width, _ = image.shape
    from_centres = matrix.at[:, 2].add((matrix[:, 0] + matrix[:, 1]) / 2)
    fixed = jnp.floor(from_centres * 65536 + 0.5).astype(jnp.int32)
    x, y = jnp.arange(width), jnp.arange(height)[:, None]
    column, row = ((fixed[i, 0] * x + fixed[i, 1] * y + fixed[i, 2]) >> 16 for i in range(2))
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    pixels = take_pixels(image, row.clip(0, height - 1), column.clip(0, width - 1), stretch)
    return jnp.where(inside[..., None], pixels, GREY)


def box_mask(size: Size, centre: jax.Array, extent: jax.Array, channels: int = 1) -> jax.Array:
    """[H, W * channels] mask of a box, cut off at the edges. Both arrays are (rows, columns)."""
    start, places = centre - extent // 2, (jnp.arange(size[0]), jnp.arange(size[1] * channels))
    edges = jnp.stack([start, start + extent], 1).astype(jnp.int32) * jnp.array([[1], [channels]])
    rows, columns = ((x >= low) & (x < high) for x, (low, high) in zip(places, edges, strict=True))
    return rows[:, None] & columns


def paint_box(image: jax.Array, centre: jax.Array, extent: jax.Array, fill: ArrayLike) -> jax.Array:
    """`fill` is a value, a colour or another image. Whole rows vectorise, where pixels do not."""
    height, width, channels = image.shape
    rows = jnp.broadcast_to(fill, (*jnp.shape(fill)[:-2], width, channels))
    mask = box_mask((height, width), centre, extent, channels)
    painted = jnp.where(mask, rows.reshape(-1, width * channels), image.reshape(height, -1))
    return painted.reshape(image.shape)


def cut_out(
    image: jax.Array, side: ArrayLike, centre: jax.Array, fill: ArrayLike = GREY
) -> jax.Array:
    """Paints a square of `side` pixels around `centre`."""
    return paint_box(image, centre, jnp.full(2, jnp.round(side), jnp.int32), fill)


def random_pixels(key: jax.Array, count: int, size: Size) -> jax.Array:
    """[count, 2] uniformly drawn (row, column) positions."""
    return jax.random.randint(key, (count, 2), 0, jnp.array(size))
