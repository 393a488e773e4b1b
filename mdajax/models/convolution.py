"""A 2-D convolution that is fast on a CPU too."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from mdajax.models import winograd
from mdajax.models.chunks import in_chunks

_convolution = partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
# Values in the patches handled at a time, so that they stay in the CPU's cache.
_CHUNK_VALUES = 1_200_000


@partial(jax.jit, static_argnums=2)
def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """[B, H, W, I] by an odd, square [K, K, I, O] kernel, padded equally on all sides."""
    if not isinstance(x.shape[0], int):  # An export, with a free batch size, is for any runtime.
        return _plain(x, kernel, stride)
    return jax.lax.platform_dependent(
        cpu=lambda: _on_cpu(x, kernel, stride), default=lambda: _plain(x, kernel, stride)
    )


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve_for_training(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`convolve`, with its gradients too computed in the way that suits the back end."""
    return convolve(x, kernel, stride)


def _forward(
    x: jax.Array, kernel: jax.Array, stride: int
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return convolve_for_training(x, kernel, stride), (x, kernel)


@partial(jax.jit, static_argnums=0)
def _backward(
    stride: int, inputs: tuple[jax.Array, jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def on_cpu(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
        if winograd.pays(x, kernel, stride):
            return winograd.gradients(x, kernel, dy)
        dkernel = _kernel_gradient(x, dy, len(kernel), stride)
        return _input_gradient(x.shape, kernel, dy, stride), dkernel

    def elsewhere(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.vjp(partial(_plain, stride=stride), x, kernel)[1](dy)

    return jax.lax.platform_dependent(*inputs, cpu=on_cpu, default=elsewhere)


convolve_for_training.defvjp(_forward, _backward)


def _plain(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    return _convolution(x, kernel, (stride, stride), padding)


def _on_cpu(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    if winograd.pays(x, kernel, stride):
        return winograd.convolve(x, kernel)
    return _direct(x, kernel, stride, (len(kernel) // 2,) * 2)


def _direct(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    if min(x.shape[1:3]) < len(kernel):  # XLA would swap the two, and run 15 times slower.
        x = jax.lax.optimization_barrier(jnp.pad(x, [(0, 0), padding, padding, (0, 0)]))
        padding = 0, 0
    return _convolution(x, kernel, (stride, stride), [padding] * 2)


def _input_gradient(
    shape: tuple[int, ...], kernel: jax.Array, dy: jax.Array, stride: int
) -> jax.Array:
    """As a plain convolution: inside a loop, XLA runs its own form 30 times slower on a CPU.

    With a stride, each offset within a stride's square gets output channels of its own.
    """
    margin, (count, height, width, inputs) = len(kernel) // 2, shape
    if not margin:
        gaps = [(0, (side - 1) % stride, stride - 1) for side in (height, width)]
        dx = dy @ jax.lax.optimization_barrier(kernel[0, 0].T)
        return jax.lax.pad(dx, jnp.zeros((), dx.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    before, after = margin // stride, (margin + stride - 1) // stride
    taps = margin + np.arange(stride) - stride * np.arange(-before, after + 1)[:, None]
    padded = jnp.pad(kernel, ((stride, stride), (stride, stride), (0, 0), (0, 0)))
    by_offset = padded[taps + stride][:, :, taps + stride].transpose(0, 2, 5, 1, 3, 4)
    # The barrier stops XLA from folding the transposition back into the convolution.
    reverse = jax.lax.optimization_barrier(by_offset.reshape(*by_offset.shape[:3], -1))
    if stride == 1:
        return _on_cpu(dy, reverse, 1)
    dx = _direct(dy, reverse, 1, (before, after))
    dx = dx.reshape(*dy.shape[:3], stride, stride * inputs).swapaxes(2, 3)
    return dx.reshape(count, stride * dy.shape[1], -1, inputs)[:, :height, :width]


def _kernel_gradient(x: jax.Array, dy: jax.Array, size: int, stride: int) -> jax.Array:
    """As matrix products over a few images at a time, which XLA runs faster on a CPU."""
    most = _CHUNK_VALUES // (dy.shape[1] * dy.shape[2] * size**2 * max(x.shape[-1], 16))
    _, sums = in_chunks(lambda x, dy: ((), _correlate(x, dy, size, stride)), most, x, dy)
    return sums.astype(x.dtype)


def _correlate(x: jax.Array, dy: jax.Array, size: int, stride: int) -> jax.Array:
    """The [K, K, I, O] sums of each input, times the output gradient at each kernel offset."""

    def product(x: jax.Array, dy: jax.Array) -> jax.Array:
        wide = jnp.promote_types(x.dtype, jnp.float32)
        x, dy = x.reshape(-1, x.shape[-1]), dy.reshape(-1, dy.shape[-1])
        if x.shape[1] > dy.shape[1]:  # XLA copies the left factor, so that should be the narrower.
            return jnp.matmul(dy.T, x, preferred_element_type=wide).T
        return jnp.matmul(x.T, dy, preferred_element_type=wide)

    inputs, columns = x.shape[-1], _taps(x, 2, size, stride)
    if stride > 1:
        sums = product(_taps(columns, 1, size, stride), dy)
        return sums.reshape(size, size, inputs, -1)
    # Shifting `dy` up in place of `x` down copies 2K arrays, not K * K.
    sums = product(columns, _taps(dy, 1, size, 1))
    return sums.reshape(size, inputs, size, -1)[:, :, ::-1].transpose(2, 0, 1, 3)


def _taps(x: jax.Array, axis: int, size: int, stride: int) -> jax.Array:
    """Each position's `size` neighbours along an axis, side by side in the channels."""
    padded = jnp.pad(x, [(size // 2,) * 2 if i == axis else (0, 0) for i in range(x.ndim)])
    shifted = [
        jax.lax.slice_in_dim(padded, i, i + x.shape[axis], stride, axis) for i in range(size)
    ]
    return jnp.concatenate(shifted, axis=-1)
