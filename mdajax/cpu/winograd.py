"""3x3 convolution at stride 1 by Winograd's F(4x4, 3x3) (Lavin and Gray 2016), for CPUs.

Each 4x4 tile of the output takes 36 products for each pair of channels, where the direct form takes
144. The result differs by rounding: about 1e-6 of its size in float32, and 1% with factors in
bfloat16.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import DTypeLike

from mdajax.cpu.products import apart, product, summed_products

_TILE = 4
# With infinity. These round half as much as the usual 0, 1, -1, 2 and -2.
_POINTS = 0, 0.75, -0.75, 1.5, -1.5


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial of `count` coefficients at each point."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_INTERPOLATION = np.linalg.inv(_powers(6)).T
_SCALES = np.array([[row[abs(row) > 1e-9][-1]] for row in _INTERPOLATION])
_OF_INPUT = (_INTERPOLATION / _SCALES).round(9)
_OF_KERNEL, _OF_OUTPUT = _SCALES * _powers(3), _powers(_TILE).T
_OF_TAPS = np.kron(_OF_KERNEL, _OF_KERNEL)
_MIN_CHANNELS = 32


def pays(x: jax.ShapeDtypeStruct, kernel: jax.ShapeDtypeStruct, stride: int) -> bool:
    """Whether the products saved outweigh transforming the images and the kernel."""
    count, height, width, _ = x.shape
    tiles = -(-height // _TILE) * -(-width // _TILE)
    return (
        (kernel.shape[0], stride, x.dtype) == (3, 1, jnp.float32)
        and min(kernel.shape[2:]) >= _MIN_CHANNELS
        and height * width >= 0.6 * tiles * _TILE**2
        and 2 * count * tiles >= max(kernel.shape[2:])
    )


def forward(kernel: jax.Array, stride: int, factors: DTypeLike) -> Partial:
    """The convolution by this [3, 3, I, O] kernel."""

    def convolution(weights: jax.Array, x: jax.Array) -> jax.Array:
        return _to_pixels(product(_to_points(x, _OF_INPUT, factors), weights, factors), x.shape)

    return Partial(convolution, _kernel_points(kernel).astype(factors))


def backward(kernel: jax.Array, stride: int, factors: DTypeLike) -> Partial:
    """A function from `x, dy` to `dx` and the sums that `to_kernel` takes.

    `dx` is `dy` convolved with the reversed kernel. Pulling `x` back through that convolution
    gives the sums, and so both share one transform of `dy`.
    """

    def gradients(weights: jax.Array, x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        points = _to_points(dy, _OF_INPUT, factors)
        sums = summed_products(points, _to_points(x, _OF_OUTPUT.T, factors), factors)
        return _to_pixels(product(points, weights, factors), x.shape), sums

    return Partial(gradients, _kernel_points(kernel[::-1, ::-1].swapaxes(2, 3)).astype(factors))


def to_kernel(kernel: jax.Array, sums: jax.Array, stride: int) -> jax.Array:
    taps = _times(_OF_TAPS.T, sums)
    return taps.reshape(3, 3, *sums.shape[1:])[::-1, ::-1].swapaxes(2, 3)


def _kernel_points(kernel: jax.Array) -> jax.Array:
    points = _times(_OF_TAPS, kernel)
    return points.reshape(-1, *kernel.shape[2:])


def _times(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    # Depending on `x`, the matrix is mapped too under `vmap`, which would otherwise transpose `x`.
    rows = x.reshape(matrix.shape[1], -1)
    return (jnp.asarray(matrix, jnp.float32) + 0 * rows[0, 0]) @ rows


def _to_points(x: jax.Array, matrix: np.ndarray, dtype: DTypeLike) -> jax.Array:
    """[B, H, W, C] to [36, tiles, C], by `matrix` along both sides of each tile and its margin."""
    reach = matrix.shape[1]
    margin = (reach - _TILE) // 2
    sides = [(margin, margin + -side % _TILE) for side in x.shape[1:3]]
    x = apart(jnp.pad(x, [(0, 0), *sides, (0, 0)]))
    for own in (
        x.dtype,
        dtype,
    ):  # Each round puts an axis in front, and so brings the other side to axis 2.
        span = x.shape[2] - reach + 1
        taps = [jax.lax.slice_in_dim(x, i, i + span, _TILE, axis=2) for i in range(reach)]
        x = apart(jnp.stack(_combined(matrix, taps)).astype(own))
    return x.reshape(len(matrix) ** 2, -1, x.shape[-1])


def _to_pixels(points: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """[36, tiles, C] to images of this [B, H, W, ...] shape."""
    count, height, width, _ = shape
    down, across = -(-height // _TILE), -(-width // _TILE)
    rows = jnp.unstack(points.reshape(6, 6, count, down, across, -1))
    columns = jnp.unstack(apart(jnp.stack(_combined(_OF_OUTPUT, rows), axis=3)))
    pixels = jnp.stack(_combined(_OF_OUTPUT, columns), axis=4)
    return pixels.reshape(count, _TILE * down, _TILE * across, -1)[:, :height, :width]


def _combined(matrix: np.ndarray, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """`matrix @ arrays`, written out so that its zeros and ones cost nothing."""

    def of_row(row: list[int]) -> jax.Array:
        terms = [
            (w < 0, a if abs(w) == 1 else abs(w) * a) for w, a in zip(row, arrays, strict=True) if w
        ]
        (_, total), *others = sorted(
            terms, key=lambda term: term[0]
        )  # Each row has a positive one.
        for is_negative, term in others:
            total = total - term if is_negative else total + term
        return total

    return [of_row(row) for row in matrix.tolist()]
