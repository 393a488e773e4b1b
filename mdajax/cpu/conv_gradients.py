"""Any convolution and its gradients, in the forms that XLA runs fastest on a CPU."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mdajax.cpu.products import apart, product, summed_products


def _plain(x: jax.Array, kernel: jax.Array, stride: int, margin: int | None = None) -> jax.Array:
    """XLA's own convolution, padded by `margin` or else by half the kernel."""
    padding = [(len(kernel) // 2 if margin is None else margin,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def convolve(x: jax.Array, kernel: jax.Array, stride: int, factors: DTypeLike) -> jax.Array:
    """XLA's convolution, without its slow cases."""
    if factors == jnp.bfloat16:  # It would run in float32.
        if stride == 1:
            return _in_two_passes(_taps(_bits(x, factors), 2, len(kernel), 1), kernel, 1, factors)
        patches = _patches(_bits(x, factors), len(kernel), stride).view(factors)
        return product(patches, kernel.reshape(-1, kernel.shape[-1]), factors)
    if min(x.shape[1:3]) >= len(kernel):
        return _plain(x, kernel, stride)
    # Given an image smaller than the kernel, XLA would swap the two and run 15 times slower.
    padded = jnp.pad(x, [(0, 0), *[(len(kernel) // 2,) * 2] * 2, (0, 0)])
    return _plain(apart(padded), kernel, stride, margin=0)


def backward(kernel: jax.Array, stride: int, factors: DTypeLike) -> tuple[Callable, Callable]:
    """A function from `x, dy` to `dx, sums`, and one from the sums to the kernel's gradient.

    XLA's own gradients are up to 30 times slower. The barriers stop it from finding its way back
    to them.
    """
    size, _, inputs, outputs = kernel.shape

    def summed(left: jax.Array, right: jax.Array) -> jax.Array:
        left, right = (x.view(factors).reshape(-1, x.shape[-1]) for x in (left, right))
        return summed_products(left, right, factors)

    if stride > 1 or size == 1:
        weights = apart(kernel.reshape(-1, outputs).T.astype(factors))
        patches = partial(_patches, size=size, stride=stride)

        def by_patches(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
            (dx,) = jax.vjp(patches, x)[1](product(dy, weights, factors).astype(x.dtype))
            return dx, summed(_bits(dy, factors), patches(_bits(x, factors)))

        return by_patches, lambda sums: sums.T.reshape(kernel.shape)

    reverse = apart(kernel[::-1, ::-1].swapaxes(2, 3).astype(factors))

    def by_shifts(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Shifting `dy` up in place of `x` down copies 2K arrays, not K * K.
        columns, rows = _taps(_bits(x, factors), 2, size, 1), _taps(_bits(dy, factors), 1, size, 1)
        dx = _in_two_passes(rows, reverse, 2, factors) if factors == jnp.bfloat16 else convolve(dy, reverse, 1, factors)
        return dx.astype(x.dtype), summed(columns, rows)

    def to_kernel(sums: jax.Array) -> jax.Array:
        return sums.reshape(size, inputs, size, outputs)[:, :, ::-1].transpose(2, 0, 1, 3)

    return by_shifts, to_kernel


def _in_two_passes(taps: jax.Array, kernel: jax.Array, axis: int, factors: DTypeLike) -> jax.Array:
    """A convolution at stride 1, from the `_taps` along one side. `axis` is the other side."""
    size, _, inputs, _ = kernel.shape
    weights = jnp.moveaxis(kernel, axis - 1, 2).reshape(size * inputs, -1)
    terms = jnp.split(product(taps.view(factors), weights, factors), size, -1)

    def shifted(x: jax.Array, by: int) -> jax.Array:
        return jax.lax.pad(x, x.dtype.type(0), [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(4)])

    return reduce(jnp.add, (shifted(term, size // 2 - i) for i, term in enumerate(terms)))


def _bits(x: jax.Array, factors: DTypeLike) -> jax.Array:
    """Rounded, and fit to be moved about: XLA would move bfloat16 values as float32."""
    return x.astype(factors).view(jnp.uint16) if factors == jnp.bfloat16 else x


def _patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    return _taps(_taps(x, 2, size, stride), 1, size, stride)


def _taps(x: jax.Array, axis: int, size: int, stride: int) -> jax.Array:
    """Each position's `size` neighbours along an axis, side by side in the channels."""
    padded = jnp.pad(x, [(size // 2,) * 2 if i == axis else (0, 0) for i in range(x.ndim)])
    shifted = [
        jax.lax.slice_in_dim(padded, i, i + x.shape[axis], stride, axis) for i in range(size)
    ]
    return jnp.concatenate(shifted, axis=-1)
