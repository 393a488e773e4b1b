"""A depthwise convolution as a sum of shifted copies, which XLA makes into one vectorised loop."""

import jax
import jax.numpy as jnp


@jax.jit
def depthwise(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, H, W, C] by an odd, square [K, K, 1, C] kernel, padded equally all round."""
    (_, height, width, _), size = x.shape, len(kernel)
    # The barrier keeps the padding, and whatever made `x`, out of each of the K x K terms.
    padded = jax.lax.optimization_barrier(jnp.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)]))
    terms = (
        padded[:, i : i + height, j : j + width] * kernel[i, j, 0].astype(jnp.float32)
        for i in range(size)
        for j in range(size)
    )
    return jax.lax.optimization_barrier(sum(terms, start=jnp.float32(0)).astype(x.dtype))
