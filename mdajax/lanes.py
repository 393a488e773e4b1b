"""Lanes: a CPU's cores as JAX devices that hold the same values and share out the heavy work.

XLA's own threads share a small operation badly, where lanes meet only when they pool or join.
"""

import contextlib
import contextvars
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

#: The mapped axis of a step, over devices or lanes. No axis of a user's own should share its name.
AXIS = "mdajax"

_MAX_LANES = 8  # Each keeps a copy of the train state.
_XLA_FLAGS = (
    # The default order keeps many operations ready at once, in far more memory.
    "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # Otherwise XLA ends the process if one lane waits 40 seconds, as it does after Ctrl-Z.
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds=1000000000",
    "--xla_cpu_collective_call_terminate_timeout_seconds=1000000000",
)

_cpu_lanes = 1
# While tracing: how many rows the lanes share, or 0 while each works on something else.
_shared_rows = contextvars.ContextVar[int | None]("shared_rows", default=None)


def use_every_core() -> None:
    """Sets this process up to train fast on a CPU, as the commands do. Call it before using JAX.

    JAX then sees a CPU device for each core, up to eight.
    This changes nothing once JAX has started, and keeps a number of CPU devices that you chose.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = " ".join([*_XLA_FLAGS, flags])
    is_chosen = jax.config.jax_num_cpu_devices > 0 or "device_count" in flags  # type: ignore[attr-defined]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    lanes = min(cores, _MAX_LANES)
    if lanes > 1 and not is_chosen:
        with contextlib.suppress(RuntimeError):  # JAX has started.
            split_cpu(lanes)


def split_cpu(lanes: int) -> None:
    """Gives the process this many lanes, if it turns out to run on a CPU. JAX must be unstarted."""
    global _cpu_lanes
    jax.config.update("jax_num_cpu_devices", lanes)
    _cpu_lanes = lanes


def count() -> int:
    """How many lanes each device has."""
    return _cpu_lanes if _cpu_lanes > 1 and jax.default_backend() == "cpu" else 1


def share_out(
    function: Callable[[jax.Array], tuple[jax.Array, Any]],
    rows: jax.Array,
    axis: int = 0,
    joined_axis: int = 0,
) -> tuple[jax.Array, Any]:
    """`function(rows)`, with each lane taking a part of `axis`. Early rows fill up the last parts.

    The function's first result is joined again along `joined_axis`. Within it, `moments` pools
    over all the rows. Gradients come out right once they are averaged over the lanes. Outside a
    step, or within `map_rows`, nothing is shared out.
    """
    is_in_step = AXIS in jax.sharding.get_abstract_mesh().manual_axes
    if count() == 1 or not is_in_step or _shared_rows.get() is not None:
        return function(rows)
    total = rows.shape[axis]
    with _sharing(total):
        own = own_rows(-(-total // count())) % total
        part, others = function(jnp.take(rows, own, axis, mode="clip"))
    joined = jax.lax.all_gather(part, AXIS, axis=joined_axis, tiled=True)
    return jax.lax.slice_in_dim(joined, 0, total, axis=joined_axis), others


def map_rows(function: Callable[[Any], jax.Array], inputs: Any) -> jax.Array:
    """`jax.lax.map`, shared out."""

    def of_part(rows: jax.Array) -> tuple[jax.Array, None]:
        with _sharing(0):
            return jax.lax.map(lambda i: function(jax.tree.map(lambda x: x[i], inputs)), rows), None

    return share_out(of_part, jnp.arange(len(jax.tree.leaves(inputs)[0])))[0]


def own_rows(size: int) -> jax.Array:
    """Where the `size` rows at hand lie among all those that were shared out."""
    return jnp.arange(size) + (size * jax.lax.axis_index(AXIS) if _shared_rows.get() else 0)


def moments(
    x: jax.Array, pooled_axes: tuple[str, ...] = (), axis: int = 0
) -> tuple[jax.Array, jax.Array]:
    """Each channel's mean and variance, also over `pooled_axes` and the lanes that share `axis`."""
    total, size, weights = _shared_rows.get(), x.shape[axis], None
    if total and 0 < size * count() - total < count():  # `x` has those rows, and some filler.
        weights = (own_rows(size) < total) * (size * count() / total)
        weights = jnp.expand_dims(weights, range(1, x.ndim - axis))
    return _moments(x, weights, tuple(sorted({*pooled_axes, AXIS})) if total else pooled_axes)


@partial(jax.jit, static_argnums=2)
def _moments(
    x: jax.Array, weights: jax.Array | None, pooled_axes: tuple[str, ...]
) -> tuple[jax.Array, jax.Array]:
    x, axes = x.astype(jnp.promote_types(x.dtype, jnp.float32)), range(x.ndim - 1)
    counted = x if weights is None else x * weights
    sums = jnp.stack([counted.mean(axes), (counted * x).mean(axes)])
    mean, square = jax.lax.pmean(sums, pooled_axes)
    return mean, jnp.maximum(square - mean * mean, 0)


@contextlib.contextmanager
def _sharing(rows: int) -> Iterator[None]:
    token = _shared_rows.set(rows)
    try:
        yield
    finally:
        _shared_rows.reset(token)
