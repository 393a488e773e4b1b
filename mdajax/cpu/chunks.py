"""Going through a batch a few images at a time, so that the work stays in a CPU's cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

_row = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)


def in_chunks(
    function: Callable[..., tuple[jax.Array, Any]], most: int, weights: Any, *batches: jax.Array
) -> tuple[jax.Array, Any]:
    """Applies `function(weights, *chunks) -> rows, sums` to about `most` images at a time.

    Args:
        weights: arrays with a leading axis of G heads.
        batches: each is [G, B, ...].

    Returns:
        For each head, the rows of its chunks joined, and their sums added.
    """
    heads, count = len(jax.tree.leaves(weights)[0]), batches[0].shape[1]
    size = count if count <= 1.5 * most else max(n for n in range(1, most + 1) if count % n == 0)
    parts, chunks = count // size, [x.reshape(-1, size, *x.shape[2:]) for x in batches]

    @jax.jit
    def of_chunk(i: jax.Array) -> tuple[jax.Array, Any]:
        own = jax.tree.map(lambda x: _row(x, jax.lax.div(i, parts)) if heads > 1 else x[0], weights)
        return function(own, *(_row(x, i) for x in chunks))

    def add(totals: Any, i: jax.Array) -> tuple[Any, jax.Array]:
        rows, sums = of_chunk(i)
        head = jax.lax.div(i, parts) if heads > 1 else 0
        return jax.tree.map(partial(_added, head), totals, sums), rows

    steps = jnp.arange(heads * parts, dtype=jnp.int32)
    shapes = of_chunk.eval_shape(jnp.int32(0))[1]
    totals = jax.tree.map(lambda x: jnp.zeros((heads, *x.shape), x.dtype), shapes)
    totals, rows = jax.lax.scan(add, totals, steps)
    return rows.reshape(heads, count, *rows.shape[2:]), totals


def _added(index: Any, totals: jax.Array, term: jax.Array) -> jax.Array:
    total = _row(totals, index) + term
    return jax.lax.dynamic_update_index_in_dim(
        totals, total, index, 0, allow_negative_indices=False
    )
