"""Any convolution and its gradients, mostly as matrix products of patches.

XLA's own gradients are up to 30 times slower on a CPU, and its convolution has no bfloat16 form.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jax.typing import DTypeLike

from mdajax.cpu.products import apart, product, summed_products


def forward(kernel: jax.Array, stride: int, factors: DTypeLike) -> Partial:
    """The convolution by this [K, K, I, O] kernel."""
    size, outputs = len(kernel), kernel.shape[-1]

    def by_patches(weights: jax.Array, x: jax.Array) -> jax.Array:
        return product(_patches(_bits(x, factors), size, stride).view(factors), weights, factors)

    def by_shifts(weights: jax.Array, x: jax.Array) -> jax.Array:
        return _shifted_sum(_taps(_bits(x, factors), 2, size), weights, 1, factors)

    if factors != jnp.bfloat16:
        return Partial(partial(_xla_convolution, stride=stride), kernel)
    if stride > 1:
        return Partial(by_patches, kernel.astype(factors).reshape(-1, outputs))
    return Partial(by_shifts, kernel.astype(factors).transpose(1, 2, 0, 3))


def backward(kernel: jax.Array, stride: int, factors: DTypeLike) -> Partial:
    """A function from `x, dy` to `dx` and the sums that `to_kernel` takes."""
    size, outputs = len(kernel), kernel.shape[-1]

    def summed(left: jax.Array, right: jax.Array) -> jax.Array:
        left, right = (x.view(factors).reshape(-1, x.shape[-1]) for x in (left, right))
        return summed_products(left, right, factors)

    def by_patches(weights: jax.Array, x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        patches = partial(_patches, size=size, stride=stride)
        (dx,) = jax.vjp(patches, x)[1](product(dy, weights, factors).astype(x.dtype))
        return dx, summed(_bits(dy, factors), patches(_bits(x, factors)))

    def by_shifts(reverse: jax.Array, x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Shifting `dy` up in place of `x` down copies 2K arrays, not K * K.
        columns, rows = _taps(_bits(x, factors), 2, size), _taps(_bits(dy, factors), 1, size)
        if factors == jnp.bfloat16:
            return _shifted_sum(rows, reverse, 2, factors), summed(columns, rows)
        return _xla_convolution(reverse, dy, 1), summed(columns, rows)

    # The barriers stop XLA from finding its way back to its own gradients.
    if stride > 1 or size == 1:
        return Partial(by_patches, apart(kernel.astype(factors).reshape(-1, outputs).T))
    order = (0, 3, 1, 2) if factors == jnp.bfloat16 else (0, 1, 3, 2)
    return Partial(by_shifts, apart(kernel.astype(factors)[::-1, ::-1].transpose(order)))


def to_kernel(kernel: jax.Array, sums: jax.Array, stride: int) -> jax.Array:
    size, _, inputs, outputs = kernel.shape
    if stride > 1 or size == 1:
        return sums.T.reshape(kernel.shape)
    return sums.reshape(size, inputs, size, outputs)[:, :, ::-1].transpose(2, 0, 1, 3)


def _xla_convolution(kernel: jax.Array, x: jax.Array, stride: int) -> jax.Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    if min(x.shape[1:3]) < len(kernel):  # XLA would swap the two, and run 15 times slower.
        x, padding = apart(jnp.pad(x, [(0, 0), *padding, (0, 0)])), [(0, 0)] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _shifted_sum(taps: jax.Array, weights: jax.Array, axis: int, factors: DTypeLike) -> jax.Array:
    """A convolution from the `_taps` of one side, by [K, I, K, O] weights. `axis` is the other."""
    size = len(weights)
    terms = product(taps.view(factors), weights.reshape(taps.shape[-1], -1), factors)

    def shifted(x: jax.Array, by: int) -> jax.Array:
        margins = [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
        return jax.lax.pad(x, x.dtype.type(0), margins)

    parts = enumerate(jnp.split(terms, size, -1))
    return reduce(jnp.add, (shifted(part, size // 2 - i) for i, part in parts))


def _bits(x: jax.Array, factors: DTypeLike) -> jax.Array:
    """Rounded, and fit to be moved about: XLA would move bfloat16 values as float32."""
    return x.astype(factors).view(jnp.uint16) if factors == jnp.bfloat16 else x


def _patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    return _taps(_taps(x, 2, size, stride), 1, size, stride)


def _taps(x: jax.Array, axis: int, size: int, stride: int = 1) -> jax.Array:
    """Each position's `size` neighbours along an axis, side by side in the channels."""
    padded = jnp.pad(x, [(size // 2,) * 2 if i == axis else (0, 0) for i in range(x.ndim)])
    shifted = [
        jax.lax.slice_in_dim(padded, i, i + x.shape[axis], stride, axis) for i in range(size)
    ]
    return jnp.concatenate(shifted, axis=-1)
