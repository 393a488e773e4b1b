"""A 2-D convolution and its gradients, for a CPU.

It can take on the BatchNorm and ReLU before it. Their result is then never kept for the backward
pass, which computes it again for a few images at a time, within the cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mdajax.cpu import patches, winograd
from mdajax.cpu.chunks import in_chunks
from mdajax.cpu.process import instructions

_CHUNK_BYTES, _AMX_CHUNK_VALUES = 2**19, 2**16


class Activation(NamedTuple):
    """BatchNorm as a gain and an offset for each channel, and then ReLU."""

    gain: jax.Array
    offset: jax.Array


class Options(NamedTuple):
    """`factors` is the precision that both sides of each product are rounded to."""

    stride: int
    factors: Any


@partial(jax.jit, static_argnums=3)
def convolve(
    x: jax.Array, activation: Activation | None, kernel: jax.Array, options: Options
) -> jax.Array:
    """[B, H, W, I], activated, by an odd, square [K, K, I, O] kernel, padded equally all round."""
    return _for_one_head(partial(_forward, options), (activation, kernel), x)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def convolve_for_training(
    x: jax.Array, activation: Activation | None, kernel: jax.Array, options: Options
) -> jax.Array:
    """`convolve`, with fast gradients too."""
    return convolve(x, activation, kernel, options)


def _remembered(x: Any, activation: Any, kernel: Any, options: Options) -> tuple[jax.Array, Any]:
    """XLA would not drop a kernel's gradient that nothing uses, as under a learned augmenter."""
    inputs = jax.custom_derivatives.custom_vjp_primal_tree_values((x, activation, kernel))
    return convolve_for_training(*inputs, options), (inputs, () if kernel.perturbed else None)


def _recalled(options: Options, remembered: Any, dy: Any) -> tuple[Any, ...]:
    if isinstance(dy, jax.custom_derivatives.SymbolicZero):
        return None, None, None
    inputs, kernel_mark = remembered
    return _gradients(options, kernel_mark is not None, inputs, dy)


convolve_for_training.defvjp(_remembered, _recalled, symbolic_zeros=True)


@partial(jax.jit, static_argnums=(0, 1))
def _gradients(options: Options, of_kernel: bool, inputs: Any, dy: jax.Array) -> tuple[Any, ...]:
    x, activation, kernel = inputs
    backward = partial(_backward, options, of_kernel)
    dnormalised, dkernel = _for_one_head(backward, (activation, kernel), x, dy)
    return *jax.vjp(_normalised, x, activation)[1](dnormalised), dkernel


def _forward(options: Options, weights: Any, x: jax.Array) -> jax.Array:
    def of_chunk(own: Any, x: jax.Array) -> tuple[jax.Array, tuple[()]]:
        activation, convolution = own
        return convolution(_activated(x, activation)).astype(x.dtype), ()

    activation, kernels = weights
    form, size = _plan(x, kernels, options)
    convolutions = jax.vmap(lambda kernel: form.forward(kernel, *options))(kernels)
    return in_chunks(of_chunk, size, (activation, convolutions), x)[0]


def _backward(
    options: Options, of_kernel: bool, weights: Any, x: jax.Array, dy: jax.Array
) -> tuple[Any, ...]:
    def of_chunk(own: Any, x: jax.Array, dy: jax.Array) -> tuple[jax.Array, Any]:
        activation, gradients = own
        dx, sums = gradients(activated := _activated(x, activation), dy)
        dx = jnp.where(activated > 0, dx, 0) if activation else dx
        return dx.astype(x.dtype), sums if of_kernel else None

    activation, kernels = weights
    form, size = _plan(x, kernels, options)
    gradients = jax.vmap(lambda kernel: form.backward(kernel, *options))(kernels)
    dx, sums = in_chunks(of_chunk, size, (activation, gradients), x, dy)
    to_kernels = jax.vmap(partial(form.to_kernel, stride=options.stride))
    return dx, to_kernels(kernels, sums).astype(kernels.dtype) if of_kernel else None


def _for_one_head(function: Callable[..., Any], weights: Any, *batches: jax.Array) -> Any:
    """Calls a function of several heads' arrays. Under `vmap` it gets them all at once."""

    @jax.custom_batching.custom_vmap
    def of_one(*arguments: Any) -> Any:
        return jax.tree.map(lambda x: x[0], function(*jax.tree.map(lambda x: x[None], arguments)))

    @of_one.def_vmap
    def of_all(count: int, is_mapped: Any, *arguments: Any) -> tuple[Any, Any]:
        def for_all(is_own: bool, x: jax.Array) -> jax.Array:
            return x if is_own else jnp.broadcast_to(x, (count, *x.shape))

        outputs = function(*jax.tree.map(for_all, is_mapped, [*arguments]))
        return outputs, jax.tree.map(lambda _: True, outputs)

    return of_one(weights, *batches)


def _activated(x: jax.Array, activation: Activation | None) -> jax.Array:
    return jax.nn.relu(_normalised(x, activation)) if activation else x


def _normalised(x: jax.Array, activation: Activation | None) -> jax.Array:
    return (x * activation.gain + activation.offset).astype(x.dtype) if activation else x


def _plan(x: jax.Array, kernels: jax.Array, options: Options) -> tuple[Any, int]:
    """The module whose form is the faster, and how many images to give it at a time."""
    images, kernel = (jax.ShapeDtypeStruct(own.shape[1:], own.dtype) for own in (x, kernels))
    # A chunk reads all the weights, so a large kernel needs a large chunk.
    values = max(_CHUNK_BYTES // options.factors.itemsize, 4 * kernel.size)
    is_winograd = winograd.pays(images, kernel, options.stride)
    # Such a Xeon's last cache is slow, and its matrix unit leaves Winograd little to save.
    if "amx_bf16" in instructions():
        values = max(_AMX_CHUNK_VALUES, kernel.size)
        is_winograd &= options.factors != jnp.bfloat16
    pixels = images.shape[1] * images.shape[2] // options.stride
    size = values // (max(pixels, 1) * max(*kernel.shape[2:], 16))
    return winograd if is_winograd else patches, max(1, size)
