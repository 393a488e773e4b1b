"""3x3 convolution at stride 1 by Winograd's F(4x4, 3x3) (Lavin and Gray 2016), for CPUs.

Each 4x4 tile of the output takes 36 products for each pair of channels, where the direct form takes
144. The result differs by rounding: about 1e-5 of its largest value, in float32.
"""

import jax
import jax.numpy as jnp
import numpy as np

from mdajax.models.chunks import in_chunks

_TILE, _POINTS = 4, 6
_OF_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_OF_KERNEL = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OF_OUTPUT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
_CHUNK_VALUES = 2**18
_MIN_CHANNELS = 32


def pays(x: jax.Array, kernel: jax.Array, stride: int) -> bool:
    """Whether the products saved outweigh transforming the images and the kernel."""
    count, height, width, _ = x.shape
    tiles = -(-height // _TILE) * -(-width // _TILE)
    return (
        (len(kernel), stride, x.dtype) == (3, 1, jnp.float32)
        and min(kernel.shape[2:]) >= _MIN_CHANNELS
        and height * width >= 0.6 * tiles * _TILE**2
        and 2 * count * tiles >= max(kernel.shape[2:])
    )


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, H, W, I] by [3, 3, I, O], padded by one."""
    weights = _kernel_points(kernel)
    return in_chunks(lambda x: (_by_tiles(x, weights), ()), _chunk_size(x, kernel), x)[0]


def gradients(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Those of `convolve`, by its input and by its kernel.

    The first is `dy` convolved with the reversed kernel. Pulling `x` back through that convolution
    gives the second, and so both share one transform of `dy`.
    """
    weights, to_kernel = jax.vjp(lambda k: _kernel_points(k[::-1, ::-1].swapaxes(2, 3)), kernel)

    def of_chunk(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        dx, pull_back = jax.vjp(lambda weights: _by_tiles(dy, weights), weights)
        return dx, pull_back(x)[0]

    dx, dweights = in_chunks(of_chunk, _chunk_size(x, kernel), x, dy)
    return dx, to_kernel(dweights)[0]


def _chunk_size(x: jax.Array, kernel: jax.Array) -> int:
    # A chunk reads all the weights, so a large kernel needs a large chunk.
    values = max(_CHUNK_VALUES, 4 * kernel.size)
    return values // (x.shape[1] * x.shape[2] * max(kernel.shape[2:]))


def _kernel_points(kernel: jax.Array) -> jax.Array:
    points = _both_ways(_OF_KERNEL) @ kernel.reshape(9, -1)
    return points.reshape(-1, *kernel.shape[2:])


def _by_tiles(x: jax.Array, weights: jax.Array) -> jax.Array:
    count, height, width, inputs = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1 + -height % _TILE), (1, 1 + -width % _TILE), (0, 0)))
    points = _along(_along(jax.lax.optimization_barrier(padded), -2), -3)
    down, across = points.shape[3:5]
    products = points.reshape(len(weights), -1, inputs) @ weights
    tiles = _both_ways(_OF_OUTPUT) @ products.reshape(len(weights), -1)
    y = tiles.reshape(_TILE, _TILE, count, down, across, -1).transpose(2, 3, 0, 4, 1, 5)
    return y.reshape(count, _TILE * down, _TILE * across, -1)[:, :height, :width]


def _along(x: jax.Array, axis: int) -> jax.Array:
    """Transforms each tile along one axis, into a new first axis."""
    span = x.shape[axis] - _POINTS + 1
    taps = [jax.lax.slice_in_dim(x, i, i + span, _TILE, x.ndim + axis) for i in range(_POINTS)]
    terms = ([w * tap for w, tap in zip(row, taps, strict=True) if w] for row in _OF_INPUT)
    # Without the barrier XLA fuses the two axes, and repeats the first's work for each term.
    return jax.lax.optimization_barrier(jnp.stack([sum(row[1:], row[0]) for row in terms]))


def _both_ways(matrix: np.ndarray) -> jax.Array:
    return jnp.asarray(np.kron(matrix, matrix), jnp.float32)
