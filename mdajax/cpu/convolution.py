"""A 2-D convolution and its gradients, for a CPU.

It can take on the BatchNorm and ReLU before it. Their result is then never kept for the backward
pass, which computes it again for a few images at a time, within the cache.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mdajax.cpu import conv_gradients, winograd
from mdajax.cpu.chunks import in_chunks

_CHUNK_BYTES = 2**19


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
    stride, factors = options
    if winograd.pays(x, kernel, stride):
        of_chunk = winograd.forward(kernel, factors)
    elif factors == jnp.bfloat16:
        of_chunk = partial(conv_gradients.convolve, kernel=kernel.astype(factors), **options._asdict())
    else:
        return conv_gradients.convolve(_activated(x, activation), kernel, *options)
    size = _chunk_size(x, kernel, options)
    return in_chunks(lambda x: (of_chunk(_activated(x, activation)), ()), size, x)[0].astype(x.dtype)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def convolve_for_training(
    x: jax.Array, activation: Activation | None, kernel: jax.Array, options: Options
) -> jax.Array:
    """`convolve`, with fast gradients too."""
    return convolve(x, activation, kernel, options)


def _forward(*arguments: Any) -> tuple[jax.Array, tuple[Any, ...]]:
    return convolve_for_training(*arguments), arguments[:-1]


@partial(jax.jit, static_argnums=0)
def _backward(options: Options, inputs: tuple[Any, ...], dy: jax.Array) -> tuple[Any, ...]:
    (x, activation, kernel), (stride, factors) = inputs, options
    of_chunk, to_kernel = (
        winograd.backward(kernel, factors)
        if winograd.pays(x, kernel, stride)
        else conv_gradients.backward(kernel, *options)
    )
    size = _chunk_size(x, kernel, options)

    def gradients(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        dactivated, sums = of_chunk(activated := _activated(x, activation), dy)
        return jnp.where(activated > 0, dactivated, 0) if activation else dactivated, sums

    dnormalised, sums = in_chunks(gradients, size, x, dy)
    _, pull_back = jax.vjp(_normalised, x, activation)
    return *pull_back(dnormalised), to_kernel(sums).astype(kernel.dtype)


convolve_for_training.defvjp(_forward, _backward)


def _activated(x: jax.Array, activation: Activation | None) -> jax.Array:
    return jax.nn.relu(_normalised(x, activation)) if activation else x


def _normalised(x: jax.Array, activation: Activation | None) -> jax.Array:
    return (x * activation.gain + activation.offset).astype(x.dtype) if activation else x


def _chunk_size(x: jax.Array, kernel: jax.Array, options: Options) -> int:
    # A chunk reads all the weights, so a large kernel needs a large chunk.
    values = max(_CHUNK_BYTES // options.factors.itemsize, 4 * kernel.size)
    return values * options.stride // (x.shape[1] * x.shape[2] * max(*kernel.shape[2:], 16))
