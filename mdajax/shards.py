"""Sharing work among the devices of a `pmap`, so that their number changes only the rounding.

Every device holds the whole input and takes its own rows of it. The default is a single device.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class Shards:
    """`count` devices along the mapped axis in `axes`."""

    axes: tuple[str, ...] = ()
    count: int = 1

    def rows(self, total: int) -> tuple[jax.Array, jax.Array | None]:
        """This device's rows of `total`, and a mask if they do not divide evenly.

        The last shards are then padded with copies of the first rows, for which the mask is false.
        """
        size = -(-total // self.count)
        rows = jnp.arange(size) + (size * jax.lax.axis_index(self.axes) if self.axes else 0)
        return rows % total, rows < total if total % self.count else None

    def take(self, x: jax.Array, axis: int = 0) -> jax.Array:
        return jnp.take(x, self.rows(x.shape[axis])[0], axis, mode="clip") if self.axes else x

    def gather(self, part: jax.Array, total: int, axis: int = 0) -> jax.Array:
        """All devices' rows, without the padding. Gradients through it must go through `mean`."""
        whole = jax.lax.all_gather(part, self.axes, axis=axis, tiled=True) if self.axes else part
        return jax.lax.slice_in_dim(whole, 0, total, axis=axis)

    def apply(self, function: Callable[[Any], jax.Array], inputs: Any) -> jax.Array:
        """A function that treats each row on its own, applied to the rows of all `inputs`."""
        total = len(jax.tree.leaves(inputs)[0])
        return self.gather(function(jax.tree.map(self.take, inputs)), total)

    def mean(self, tree: Any) -> Any:
        return jax.lax.pmean(tree, self.axes)


@partial(jax.jit, static_argnums=1)
def moments(
    x: jax.Array, axes: tuple[str, ...] = (), mask: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Each channel's float32 mean and variance, also over the mapped `axes`, where `mask` holds."""
    x, positions = x.astype(jnp.promote_types(x.dtype, jnp.float32)), range(x.ndim - 1)
    counted = x if mask is None else x * (mask / jax.lax.pmean(mask.mean(), axes))
    sums = jnp.stack([counted.mean(positions), (counted * x).mean(positions)])
    mean, square = jax.lax.pmean(sums, axes)
    return mean, jnp.maximum(square - mean * mean, 0)
