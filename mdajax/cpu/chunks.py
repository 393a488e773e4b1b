"""Going through a batch a few images at a time, so that the work stays in a CPU's cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def in_chunks(function: Callable[..., tuple[Any, Any]], most: int, *batches: jax.Array) -> Any:
    """Applies a function that gives `(rows, sums)` to chunks of about `most` images.

    Returns:
        The rows of all chunks joined, and their sums added.
    """
    count, most = len(batches[0]), max(1, most)
    if count <= 1.5 * most:
        return function(*batches)
    size = max(n for n in range(1, most + 1) if count % n == 0)
    chunks = [batch.reshape(-1, size, *batch.shape[1:]) for batch in batches]

    def add(totals: Any, chunk: list[jax.Array]) -> tuple[Any, Any]:
        rows, sums = function(*chunk)
        return jax.tree.map(jnp.add, totals, sums), rows

    shapes = jax.eval_shape(function, *(chunk[0] for chunk in chunks))[1]
    sums, rows = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), chunks)
    return jax.tree.map(lambda part: part.reshape(count, *part.shape[2:]), rows), sums
