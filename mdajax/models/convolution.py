"""A 2-D convolution whose weight gradient is fast on a CPU too."""

from functools import partial

import jax
import jax.numpy as jnp

# Output pixels handled at a time, so that their patches stay in the CPU's cache.
_CHUNK_PIXELS = 16384


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """[B, H, W, I] by an odd, square [K, K, I, O] kernel, padded equally on all sides."""
    margin = len(kernel) // 2
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(margin, margin)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve_for_training(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`convolve`, with the same gradients computed in the way that suits the back end."""
    return convolve(x, kernel, stride)


def _forward(
    x: jax.Array, kernel: jax.Array, stride: int
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return convolve(x, kernel, stride), (x, kernel)


@partial(jax.jit, static_argnums=0)
def _backward(
    stride: int, inputs: tuple[jax.Array, jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = inputs
    _, pull_back = jax.vjp(partial(convolve, stride=stride), x, kernel)
    by_products = partial(_kernel_gradient, size=len(kernel), stride=stride)
    dkernel = jax.lax.platform_dependent(
        cpu=lambda: jax.custom_batching.sequential_vmap(by_products)(x, dy),
        default=lambda: pull_back(dy)[1],
    )
    return pull_back(dy)[0], dkernel


convolve_for_training.defvjp(_forward, _backward)


def _kernel_gradient(x: jax.Array, dy: jax.Array, size: int, stride: int) -> jax.Array:
    """As matrix products over a few images at a time, which XLA runs faster on a CPU."""
    count, height, width, features = dy.shape
    most = max(1, _CHUNK_PIXELS // (height * width))
    chunk = max(n for n in range(1, most + 1) if count % n == 0)
    chunks = tuple(array.reshape(-1, chunk, *array.shape[1:]) for array in (x, dy))
    zero = jnp.zeros((size, size, x.shape[-1], features), jnp.promote_types(x.dtype, jnp.float32))
    total, _ = jax.lax.scan(
        lambda total, pair: (total + _correlate(pair[0], pair[1], size, stride), None), zero, chunks
    )
    return total.astype(x.dtype)


def _correlate(x: jax.Array, dy: jax.Array, size: int, stride: int) -> jax.Array:
    """The [K, K, I, O] sums of each input, times the output gradient at each kernel offset."""

    def product(x: jax.Array, dy: jax.Array) -> jax.Array:
        wide = jnp.promote_types(x.dtype, jnp.float32)
        x, dy = x.reshape(-1, x.shape[-1]), dy.reshape(-1, dy.shape[-1])
        return jnp.matmul(dy.T, x, preferred_element_type=wide)

    inputs, columns = x.shape[-1], _taps(x, 2, size, stride)
    if stride > 1:
        sums = product(_taps(columns, 1, size, stride), dy)
        return sums.T.reshape(size, size, inputs, -1)
    # Shifting `dy` up in place of `x` down copies 2K arrays, not K * K.
    sums = product(columns, _taps(dy, 1, size, 1))
    return sums.reshape(size, -1, size, inputs)[::-1].transpose(0, 2, 3, 1)


def _taps(x: jax.Array, axis: int, size: int, stride: int) -> jax.Array:
    """Each position's `size` neighbours along an axis, side by side in the channels."""
    padded = jnp.pad(x, [(size // 2,) * 2 if i == axis else (0, 0) for i in range(x.ndim)])
    shifted = [
        jax.lax.slice_in_dim(padded, i, i + x.shape[axis], stride, axis) for i in range(size)
    ]
    return jnp.concatenate(shifted, axis=-1)
