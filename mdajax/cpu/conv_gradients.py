"""Any convolution and its gradients, in the forms that XLA runs fastest on a CPU."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp


def _plain(x: jax.Array, kernel: jax.Array, stride: int, margin: int | None = None) -> jax.Array:
    """XLA's own convolution, padded by `margin` or else by half the kernel."""
    padding = [(len(kernel) // 2 if margin is None else margin,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """XLA's convolution, without its slow case."""
    if min(x.shape[1:3]) >= len(kernel):
        return _plain(x, kernel, stride)
    # Given an image smaller than the kernel, XLA would swap the two and run 15 times slower.
    padded = jnp.pad(x, [(0, 0), *[(len(kernel) // 2,) * 2] * 2, (0, 0)])
    return _plain(jax.lax.optimization_barrier(padded), kernel, stride, margin=0)


def backward(kernel: jax.Array, stride: int) -> tuple[Callable, Callable]:
    """A function from `x, dy` to `dx, sums`, and one from the sums to the kernel's gradient.

    XLA's own gradients are up to 30 times slower. The barriers stop it from finding its way back
    to them.
    """
    size, _, inputs, outputs = kernel.shape
    columns = partial(_taps, axis=2, size=size, stride=stride)
    rows = partial(_taps, axis=1, size=size, stride=stride)
    if stride > 1 or size == 1:
        weights = jax.lax.optimization_barrier(kernel.reshape(-1, outputs).T)

        def by_patches(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
            patches, pull_back = jax.vjp(lambda x: rows(columns(x)), x)
            return pull_back(dy @ weights)[0], _summed_products(dy, patches)

        return by_patches, lambda sums: sums.T.reshape(kernel.shape)

    reverse = jax.lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))

    def by_shifts(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Shifting `dy` up in place of `x` down copies 2K arrays, not K * K.
        return convolve(dy, reverse, 1), _summed_products(columns(x), rows(dy))

    def to_kernel(sums: jax.Array) -> jax.Array:
        return sums.reshape(size, inputs, size, outputs)[:, :, ::-1].transpose(2, 0, 1, 3)

    return by_shifts, to_kernel


def _summed_products(left: jax.Array, right: jax.Array) -> jax.Array:
    """Of each channel on the left with each on the right, over all positions."""
    left, right = left.reshape(-1, left.shape[-1]), right.reshape(-1, right.shape[-1])
    return jnp.matmul(
        left.T, right, preferred_element_type=jnp.promote_types(left.dtype, "float32")
    )


def _taps(x: jax.Array, axis: int, size: int, stride: int) -> jax.Array:
    """Each position's `size` neighbours along an axis, side by side in the channels."""
    padded = jnp.pad(x, [(size // 2,) * 2 if i == axis else (0, 0) for i in range(x.ndim)])
    shifted = [
        jax.lax.slice_in_dim(padded, i, i + x.shape[axis], stride, axis) for i in range(size)
    ]
    return jnp.concatenate(shifted, axis=-1)
