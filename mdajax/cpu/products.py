"""Matrix products, in the forms that reach a CPU's bfloat16 instructions.

XLA has no other operation in bfloat16 on a CPU, and would convert each array to float32 and back.
So arrays stay in float32, and only the factors of a product are rounded.
"""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def product(left: jax.Array, right: jax.Array, factors: DTypeLike) -> jax.Array:
    """[..., M, K] by [..., K, N], with `factors` of that precision. The sums are never rounded."""
    if factors != jnp.bfloat16:
        return left @ right
    # XLA would fold a transposition into the product, and then find no bfloat16 kernel for that.
    left, right = apart(left.astype(factors)), apart(right.astype(factors))
    return apart(jnp.matmul(left, right, preferred_element_type=jnp.float32))


def summed_products(left: jax.Array, right: jax.Array, factors: DTypeLike) -> jax.Array:
    """[..., K, M] by [..., K, N]: each column on the left with each on the right."""
    columns = _transposed(left.astype(factors)) if factors == jnp.bfloat16 else left.mT
    return product(columns, right, factors)


def _transposed(x: jax.Array) -> jax.Array:
    """`x.mT`, in memory too. XLA's products of a transposed view are in float32."""
    return jnp.moveaxis(x[..., None, :], -1, -3).reshape(x.mT.shape)


def apart(x: jax.Array) -> jax.Array:
    """Stops XLA from rewriting the work for `x` together with its uses."""
    return jax.lax.optimization_barrier(x)


@jax.custom_vjp
def linear_in_bfloat16(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[..., K] by [K, N], with the factors of its gradients in bfloat16 too."""
    return product(x.reshape(-1, len(kernel)), kernel, jnp.bfloat16).reshape(*x.shape[:-1], -1)


def _linear_gradients(inputs: tuple[jax.Array, ...], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    (x, kernel), dy = inputs, dy.reshape(-1, dy.shape[-1])
    dx = product(dy, _transposed(kernel.astype(jnp.bfloat16)), jnp.bfloat16).reshape(x.shape)
    return dx, summed_products(x.reshape(-1, len(kernel)), dy, jnp.bfloat16)


linear_in_bfloat16.defvjp(lambda *inputs: (linear_in_bfloat16(*inputs), inputs), _linear_gradients)
