"""Sorting many short columns at once."""

from typing import Any

import jax
import jax.numpy as jnp

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def sort_by_network(values: jax.Array) -> jax.Array:
    """Sorts each column of float32 [B, M] values, differentiably."""
    order = _network_order(jax.lax.stop_gradient(values))
    places = order * values.shape[1] + jnp.arange(values.shape[1])  # Flat indices gather faster.
    return values.ravel().at[places].get(**_IN_BOUNDS)


def _network_order(values: jax.Array) -> jax.Array:
    """A bitonic network over whole rows, which vectorises where XLA's CPU sort does not.

    Each row's number rides in the lowest bits of its values, so values that differ only there
    count as tied: those within one part in 65,000 for a batch of 128.
    """
    count = len(values)
    size = 1 << (count - 1).bit_length()
    bits = jax.lax.bitcast_convert_type(values, jnp.int32)
    ordered = jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits)  # Compares as the floats do.
    keys = ordered & -size | jnp.arange(count, dtype=jnp.int32)[:, None]
    keys = jnp.pad(keys, ((0, size - count), (0, 0)), constant_values=0x7FFFFFFF)
    rows = jnp.arange(size, dtype=jnp.int32)

    def compare(keys: jax.Array, mask: jax.Array) -> tuple[jax.Array, None]:
        partners = keys.at[rows ^ mask].get(**_IN_BOUNDS)
        is_first = (rows < rows ^ mask)[:, None]
        return jnp.where(is_first, jnp.minimum(keys, partners), jnp.maximum(keys, partners)), None

    masks = [
        mask
        for level in range(size.bit_length() - 1)
        for mask in (2 ** (level + 1) - 1, *(2**bit for bit in reversed(range(level))))
    ]
    keys, _ = jax.lax.scan(compare, keys, jnp.array(masks, jnp.int32))
    return keys[:count] & (size - 1)
