"""Lanes: a CPU's cores as JAX devices that hold the same values and share out the heavy work.

XLA's own threads share a small operation badly, where lanes meet only when they pool or join.
"""

import contextlib
import contextvars
import os
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

#: The mapped axis of a step, over devices or lanes. No axis of a user's own should share its name.
AXIS = "mdajax"

_MAX_LANES = 8  # Each keeps a copy of the train state.
_XLA_FLAGS = (
    # The default order keeps many operations ready at once, in up to twice the memory.
    "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # Otherwise XLA ends the process if one lane waits 40 seconds, as it does after Ctrl-Z.
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds=1000000000",
    "--xla_cpu_collective_call_terminate_timeout_seconds=1000000000",
)

_cpu_lanes = 1
_is_shared_out = contextvars.ContextVar("is_shared_out", default=False)


def use_every_core(batch_size: int = 0) -> None:
    """Sets this process up to train fast on a CPU, as the commands do. Call it before using JAX.

    JAX then sees a CPU device for each core, up to eight, and as many as divide `batch_size`.
    This changes nothing once JAX has started, and keeps a number of CPU devices that you chose.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = " ".join([*_XLA_FLAGS, flags])
    is_chosen = jax.config.jax_num_cpu_devices > 0 or "device_count" in flags  # type: ignore[attr-defined]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    lanes = max(n for n in range(1, min(cores, _MAX_LANES) + 1) if batch_size % n == 0)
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
    function: Callable[[Any, tuple[str, ...]], jax.Array], inputs: Any, axis: int = 0
) -> jax.Array:
    """`function(inputs, pooled_axes)`, with each lane taking a part of `axis` and the parts joined.

    The function pools any statistic along that axis over `pooled_axes`. Gradients come out right
    once they are averaged over the lanes. Outside a step, within another such function, or if the
    parts would be unequal, nothing is shared out.
    """
    size, left_over = divmod(jax.tree.leaves(inputs)[0].shape[axis], count())
    is_in_step = AXIS in jax.sharding.get_abstract_mesh().manual_axes
    if count() == 1 or left_over or not is_in_step or _is_shared_out.get():
        return function(inputs, ())
    start = size * jax.lax.axis_index(AXIS)
    own = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size, axis), inputs)
    token = _is_shared_out.set(True)
    try:
        part = function(own, (AXIS,))
    finally:
        _is_shared_out.reset(token)
    return jax.lax.all_gather(part, AXIS, axis=axis, tiled=True)


def map_rows(function: Callable[[Any], jax.Array], inputs: Any) -> jax.Array:
    """`jax.lax.map`, shared out."""
    rows = len(jax.tree.leaves(inputs)[0])
    filled = jnp.arange(rows + -rows % count()) % rows

    def of_part(own: jax.Array, _: tuple[str, ...]) -> jax.Array:
        return jax.lax.map(lambda row: function(jax.tree.map(lambda x: x[row], inputs)), own)

    return share_out(of_part, filled)[:rows]
