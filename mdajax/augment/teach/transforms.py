"""The differentiable image operations that the augmenter's networks steer."""

import jax
import jax.numpy as jnp

from mdajax.augment.indexing import take_pixels

MAX_CHANGE = 0.25

_GATE_TEMPERATURE = 0.05


def triangle_wave(values: jax.Array) -> jax.Array:
    """The identity on [0, 1], reflected at both ends. Its slope is never 0, unlike clipping's."""
    phase = values % 2
    return jnp.where(phase < 1, phase, 2 - phase)


def recolour(images: jax.Array, gain: jax.Array, offset: jax.Array) -> jax.Array:
    """Scales and shifts [B, H, W, 3] images, leaving the black rows and columns of a crop black."""
    lit = (images != 0).any(-1, keepdims=True)
    is_picture = lit.any(1, keepdims=True) & lit.any(2, keepdims=True)
    return triangle_wave(is_picture * (gain * images + offset))


def warp_bilinear(images: jax.Array, changes: jax.Array) -> jax.Array:
    """Warps [B, H, W, 3] images, fading to black at their edges.

    Args:
        images: the source.
        changes: [B, 2, 3] matrices less the identity, within `MAX_CHANGE` of 0. They take an
            output position (x, y, 1) to its source, with the outer edges at -1 and 1.
    """
    _, height, width, _ = images.shape
    rows, columns = jnp.arange(height)[:, None], jnp.arange(width)
    x, y = (2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1

    stretch = 1 + MAX_CHANGE * (1 + max(height, width) / min(height, width))

    def warp(image: jax.Array, change: jax.Array) -> jax.Array:
        across, down = (change[i, 0] * x + change[i, 1] * y + change[i, 2] for i in range(2))
        # Whole pixels, where `map_coordinates` would gather each channel apart.
        pixels = jnp.pad(image, ((1, 1), (1, 1), (0, 0)))
        terms = [
            (tall * wide)[..., None] * take_pixels(pixels, row, column, stretch)
            for row, tall in _neighbours(rows + down * height / 2, height)
            for column, wide in _neighbours(columns + across * width / 2, width)
        ]
        return sum(terms[1:], terms[0])

    return jax.vmap(warp)(images, changes)


def _neighbours(place: jax.Array, side: int) -> list[tuple[jax.Array, jax.Array]]:
    """The index to each side of a place, counted within a black frame, and its share."""
    low = jnp.floor(place)
    shares = 1 - (place - low), place - low
    return [((low.astype(jnp.int32) + 1 + i).clip(0, side + 1), shares[i]) for i in range(2)]


def relaxed_gates(key: jax.Array, logits: jax.Array) -> jax.Array:
    """Nearly 1 with probability sigmoid(logits) and nearly 0 otherwise, but differentiable."""
    return jax.nn.sigmoid((logits + jax.random.logistic(key, logits.shape)) / _GATE_TEMPERATURE)
