"""A 2-D convolution that is fast on a CPU too.

It can take on the BatchNorm and ReLU before it. Their result is then never kept for the backward
pass, which computes it again for a few images at a time, within the cache.
"""

from functools import partial
from typing import Any, NamedTuple

import jax

from mdajax.models import direct, winograd
from mdajax.models.chunks import in_chunks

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
    plain = partial(_plain, x, activation, kernel, stride)
    if not isinstance(x.shape[0], int):  # An export, with a free batch size, is for any runtime.
        return plain()

    def on_cpu() -> jax.Array:
        if not winograd.pays(x, kernel, stride):
            return direct.convolve(_activated(x, activation), kernel, stride)
        of_chunk, size = winograd.forward(kernel), _chunk_size(x, kernel, stride)
        return in_chunks(lambda x: (of_chunk(_activated(x, activation)), ()), size, x)[0]

    return jax.lax.platform_dependent(cpu=on_cpu, default=plain)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def convolve_for_training(
    x: jax.Array, activation: Activation | None, kernel: jax.Array, stride: int
) -> jax.Array:
    """`convolve`, with its gradients too computed in the way that suits the back end."""
    return convolve(x, activation, kernel, stride)


def _forward(*arguments: Any) -> tuple[jax.Array, tuple[Any, ...]]:
    return convolve_for_training(*arguments), arguments[:-1]


@partial(jax.jit, static_argnums=0)
def _backward(stride: int, inputs: tuple[Any, ...], dy: jax.Array) -> tuple[Any, ...]:
    x, activation, kernel = inputs

    def on_cpu() -> tuple[Any, ...]:
        is_tiled = winograd.pays(x, kernel, stride)
        of_chunk, to_kernel = (
            winograd.backward(kernel) if is_tiled else direct.backward(kernel, stride)
        )
        size = _chunk_size(x, kernel, stride)
        dactivated, sums = in_chunks(
            lambda x, dy: of_chunk(_activated(x, activation), dy), size, x, dy
        )
        _, pull_back = jax.vjp(_activated, x, activation)
        return *pull_back(dactivated), to_kernel(sums).astype(kernel.dtype)

    return jax.lax.platform_dependent(
        cpu=on_cpu, default=lambda: jax.vjp(partial(_plain, stride=stride), *inputs)[1](dy)
    )


convolve_for_training.defvjp(_forward, _backward)


def _activated(x: jax.Array, activation: Activation | None) -> jax.Array:
    if activation is None:
        return x
    return jax.nn.relu((x * activation.gain + activation.offset).astype(x.dtype))


def _plain(
    x: jax.Array, activation: Activation | None, kernel: jax.Array, stride: int
) -> jax.Array:
    return direct.plain(_activated(x, activation), kernel, stride)


def _chunk_size(x: jax.Array, kernel: jax.Array, stride: int) -> int:
    # A chunk reads all the weights, so a large kernel needs a large chunk.
    values = max(_CHUNK_VALUES, 4 * kernel.size)
    return values * stride // (x.shape[1] * x.shape[2] * max(*kernel.shape[2:], 16))
