"""Colour operations on one uint8 [H, W, 3] image, giving the same values as Pillow 13's."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mdajax.augment.indexing import histograms, look_up


def invert(image: jax.Array) -> jax.Array:
    """The negative."""
    return 255 - image


def posterize(image: jax.Array, bits: ArrayLike) -> jax.Array:
    """Keeps the highest `bits` bits of each value, and at least one."""
    dropped = (8 - jnp.clip(_whole(bits), 1, 8)).astype(jnp.uint8)
    return image >> dropped << dropped


def solarize(image: jax.Array, threshold: ArrayLike) -> jax.Array:
    """Inverts the values from `threshold` up; 256 changes nothing."""
    return jnp.where(image.astype(jnp.int32) < _whole(threshold), image, invert(image))


def solarize_add(image: jax.Array, amount: ArrayLike) -> jax.Array:
    """Adds `amount` to the values below 128."""
    return jnp.where(image < 128, _to_uint8(image.astype(jnp.int32) + _whole(amount)), image)


def autocontrast(image: jax.Array) -> jax.Array:
    """Stretches each channel to the full range. Pillow's rounding error can put it 1 below this."""
    rows = _rows(image)
    low, high = (
        jnp.tile(extreme(extreme(rows, 0).reshape(-1, 3), 0), image.shape[1])
        for extreme in (jnp.min, jnp.max)
    )
    # Half a level keeps exact quotients from being rounded down to the level below.
    stretched = ((rows - low) * 255.0 + 0.5) / jnp.maximum(high - low, 1)
    return jnp.where(high > low, _to_uint8(stretched), rows).reshape(image.shape)


def equalize(image: jax.Array) -> jax.Array:
    """Flattens each channel's histogram."""
    counts = histograms(image)
    below = jnp.cumsum(counts, axis=1) - counts
    step = jnp.where(counts > 0, below, 0).max(axis=1, keepdims=True) // 255
    levels = (below + step // 2) // jnp.maximum(step, 1)
    # Under `where`, XLA would fuse the division into the look-up, and repeat it for each pixel.
    tables = _to_uint8(jnp.where(step > 0, levels, jnp.arange(256)))
    return jax.lax.cond(step.any(), look_up, lambda image, _: image, image, tables)


def brightness(image: jax.Array, factor: ArrayLike) -> jax.Array:
    """Factor 0 gives black, 1 the image itself."""
    return _blend(0, image, factor)


def color(image: jax.Array, factor: ArrayLike) -> jax.Array:
    """Factor 0 gives the image in grey, 1 the image itself."""
    return _blend(_grey(image), image, factor)


def contrast(image: jax.Array, factor: ArrayLike) -> jax.Array:
    """Factor 0 gives the image's mean grey, 1 the image itself."""
    return _blend(jnp.floor(_grey(image).mean() + 0.5), image, factor)


def sharpness(image: jax.Array, factor: ArrayLike) -> jax.Array:
    """Factor 0 gives a smoothed image, 1 the image itself. The outermost pixels never change."""
    height, width, _ = image.shape
    padded = jnp.pad(image, ((1, 1), (1, 1), (0, 0))).astype(jnp.float32)
    window = sum(padded[y : y + height, x : x + width] for y in range(3) for x in range(3))
    smooth = jnp.round((window + 4.0 * image) / 13)
    rows, columns = jnp.arange(height)[:, None, None], jnp.arange(width)[:, None]
    inside = (rows > 0) & (rows < height - 1) & (columns > 0) & (columns < width - 1)
    return jnp.where(inside, _blend(smooth, image, factor), image)


def hue(image: jax.Array, turns: ArrayLike) -> jax.Array:
    """Turns the colour wheel, keeping saturation and value. Pillow has no such operation."""
    red, green, blue = jnp.split(image.astype(jnp.float32), 3, axis=-1)
    value = jnp.maximum(red, jnp.maximum(green, blue))
    chroma = value - jnp.minimum(red, jnp.minimum(green, blue))
    lean = jnp.where(value == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    sixths = jnp.where(value == red, green - blue, lean) / jnp.maximum(chroma, 1) + 6 * turns
    places = sixths + jnp.array([5, 3, 1])
    places -= 6 * jnp.floor(places / 6)
    return _to_uint8(value - chroma * jnp.minimum(places, 4 - places).clip(0, 1) + 0.5)


def _grey(image: jax.Array) -> jax.Array:
    red, green, blue = jnp.split(image.astype(jnp.int32), 3, axis=-1)
    return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16


def _blend(base: ArrayLike, image: jax.Array, factor: ArrayLike) -> jax.Array:
    base = jnp.asarray(base, jnp.float32)
    # Clipping here stops a fused multiply-add, which would round differently from Pillow.
    return _to_uint8(base + jnp.clip(factor * (image - base), -255, 255) + 0.5)


def _rows(image: jax.Array) -> jax.Array:
    """[H, W * 3]: a CPU vectorises work along these rows, but not along three channels."""
    return image.reshape(len(image), -1)


def _whole(amount: ArrayLike) -> jax.Array:
    """Rounds down, except for an amount that only float32 error keeps below a whole number."""
    return jnp.floor(jnp.asarray(amount) + 1e-3).astype(jnp.int32)


def _to_uint8(values: jax.Array) -> jax.Array:
    return jnp.clip(values, 0, 255).astype(jnp.uint8)
