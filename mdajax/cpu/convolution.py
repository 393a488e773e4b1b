"""A 2-D convolution and its gradients, for a CPU.

It can take on the BatchNorm and ReLU before it. Their result is then never kept for the backward
pass, which computes it again for a few images at a time, within the cache.
"""

from functools import partial
from typing import Any, NamedTuple

import jax

from mdajax.cpu import conv_gradients, winograd
from mdajax.cpu.chunks import in_chunks

_CHUNK_VALUES = 2**17


class Activation(NamedTuple):
    """BatchNorm as a gain and an offset for each channel, and then ReLU."""

    gain: jax.Array
    offset: jax.Array


@partial(jax.jit, static_argnums=3)
def convolve(
    x: jax.Array, activation: Activation | None, kernel: jax.Array, stride: int
) -> jax.Array:
    """[B, H, W, I], activated, by an odd, square [K, K, I, O] kernel, padded equally all round."""
    if not winograd.pays(x, kernel, stride):
        return conv_gradients.convolve(_activated(x, activation), kernel, stride)
    of_chunk, size = winograd.forward(kernel), _chunk_size(x, kernel, stride)
    return in_chunks(lambda x: (of_chunk(_activated(x, activation)), ()), size, x)[0]


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def convolve_for_training(
    x: jax.Array, activation: Activation | None, kernel: jax.Array, stride: int
) -> jax.Array:
    """`convolve`, with fast gradients too."""
    return convolve(x, activation, kernel, stride)


def _forward(*arguments: Any) -> tuple[jax.Array, tuple[Any, ...]]:
    return convolve_for_training(*arguments), arguments[:-1]


@partial(jax.jit, static_argnums=0)
def _backward(stride: int, inputs: tuple[Any, ...], dy: jax.Array) -> tuple[Any, ...]:
    x, activation, kernel = inputs
    is_tiled, size = winograd.pays(x, kernel, stride), _chunk_size(x, kernel, stride)
    of_chunk, to_kernel = (
        winograd.backward(kernel) if is_tiled else conv_gradients.backward(kernel, stride)
    )
    dactivated, sums = in_chunks(lambda x, dy: of_chunk(_activated(x, activation), dy), size, x, dy)
    _, pull_back = jax.vjp(_activated, x, activation)
    return *pull_back(dactivated), to_kernel(sums).astype(kernel.dtype)


convolve_for_training.defvjp(_forward, _backward)


def _activated(x: jax.Array, activation: Activation | None) -> jax.Array:
    if activation is None:
        return x
    return jax.nn.relu((x * activation.gain + activation.offset).astype(x.dtype))


def _chunk_size(x: jax.Array, kernel: jax.Array, stride: int) -> int:
    # A chunk reads all the weights, so a large kernel needs a large chunk.
    values = max(_CHUNK_VALUES, 4 * kernel.size)
    return values * stride // (x.shape[1] * x.shape[2] * max(*kernel.shape[2:], 16))
