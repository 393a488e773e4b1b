"""Applies a different named operation to each image of a batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mdajax.augment import colour, geometry
from mdajax.augment.batches import map_rows, to_bytes, to_floats

_WARPS = {
    "rotate": geometry.rotation,
    "shear_x": geometry.shear_x,
    "shear_y": geometry.shear_y,
    "translate_x": geometry.translation_x,
    "translate_y": geometry.translation_y,
}
_OTHERS: dict[str, Callable[[jax.Array, "Choice"], jax.Array]] = {
    "autocontrast": lambda image, choice: colour.autocontrast(image),
    "equalize": lambda image, choice: colour.equalize(image),
    "invert": lambda image, choice: colour.invert(image),
    "posterize": lambda image, choice: colour.posterize(image, choice.amount),
    "solarize": lambda image, choice: colour.solarize(image, choice.amount),
    "solarize_add": lambda image, choice: colour.solarize_add(image, choice.amount),
    "color": lambda image, choice: colour.color(image, choice.amount),
    "contrast": lambda image, choice: colour.contrast(image, choice.amount),
    "brightness": lambda image, choice: colour.brightness(image, choice.amount),
    "sharpness": lambda image, choice: colour.sharpness(image, choice.amount),
    "cutout": lambda image, choice: geometry.cut_out(image, choice.amount, choice.centre),
    "hue": lambda image, choice: colour.hue(image, choice.amount),
    "identity": lambda image, choice: image,
}
OPERATIONS = (*_WARPS, *_OTHERS)
SKIP = OPERATIONS.index("identity")


class Choice(NamedTuple):
    """What to do to an image: an index into `OPERATIONS`, its amount, and a pixel for cutout."""

    operation: jax.Array
    amount: jax.Array
    centre: jax.Array


def apply_in_turn(
    images: jax.Array, rounds: Choice, names: Sequence[str] = OPERATIONS, max_slope: float = 1
) -> jax.Array:
    """Applies [rounds, B] choices to [B, H, W, 3] images, on 8 bits.

    Only the operations in `names` are compiled, and no shear is steeper than `max_slope`.
    """
    apply, is_float = _dispatcher(names, 1 + max_slope), images.dtype != jnp.uint8

    def of_image(pair: tuple[jax.Array, Choice]) -> jax.Array:
        return jax.lax.scan(lambda x, choice: (apply(x, choice), None), *pair)[0]

    by_image = jax.tree.map(lambda x: x.swapaxes(0, 1), rounds)
    # Outside the loop over images, a CPU converts them on all its cores.
    pixels = map_rows(of_image, (to_bytes(images) if is_float else images, by_image))
    return to_floats(pixels).astype(images.dtype) if is_float else pixels


def _dispatcher(names: Sequence[str], stretch: float) -> Callable[[jax.Array, Choice], jax.Array]:
    warp = partial(_warp, stretch=stretch)
    actions = [_OTHERS.get(name if name in names else "identity", warp) for name in OPERATIONS]
    branches = list(dict.fromkeys(actions))
    branch_of = np.array([branches.index(action) for action in actions])
    return lambda image, choice: jax.lax.switch(
        jnp.take(branch_of, choice.operation, mode="clip"), branches, image, choice
    )


def _warp(image: jax.Array, choice: Choice, stretch: float) -> jax.Array:
    size = image.shape[0], image.shape[1]
    matrices = jnp.stack([matrix(size, choice.amount) for matrix in _WARPS.values()])
    return geometry.warp(image, jnp.take(matrices, choice.operation, axis=0, mode="clip"), stretch)
