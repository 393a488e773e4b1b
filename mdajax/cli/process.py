"""Process-wide settings. A command may make them; the library never does."""

import contextlib
import os
import re
import sys
import warnings

import jax
import platformdirs
from absl import logging

from mdajax.errors import UserError

_MAX_LANES = 8  # Each keeps a copy of the train state.
_TIMEOUTS, _FOREVER = ("warn_stuck", "terminate"), 10**9


def prepare_process() -> None:
    """Quietens libraries, and keeps compiled programs between runs."""
    logging.set_verbosity(logging.ERROR)
    warnings.filterwarnings("ignore", module="PIL")  # Odd metadata, or a large but allowed size.
    _cache_compilations()


def _cache_compilations() -> None:
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("mdajax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A cache that is read-only or half-written costs a compilation and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def use_every_core(batch_size: int = 0) -> None:
    """Splits a CPU into as many lanes as share any batch evenly, unless JAX is set up already.

    XLA's threads share a small operation badly. Lanes meet only where BatchNorm pools.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    is_chosen = jax.config.jax_num_cpu_devices > 0 or "device_count" in flags  # type: ignore[attr-defined]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    lanes = max(n for n in range(1, min(cores, _MAX_LANES) + 1) if batch_size % n == 0)
    if is_chosen or lanes == 1:
        return
    from mdajax.training import devices

    with contextlib.suppress(RuntimeError):  # A config file has started JAX.
        devices.split_cpu(lanes)
        # Otherwise XLA ends the process if one lane waits 40 seconds, as it does after Ctrl-Z.
        waits = (f"--xla_cpu_collective_call_{w}_timeout_seconds={_FOREVER}" for w in _TIMEOUTS)
        os.environ["XLA_FLAGS"] = " ".join([*waits, flags])


def join_cluster() -> None:
    """Joins the other hosts that JAX can find by itself."""
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise UserError(
            "--distributed found no TPU pod, Slurm or MPI job. Give --coordinator, --num-processes"
            " and --process-id instead."
        ) from error


def join_hosts(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Joins the other hosts at a given address, looking nothing up."""
    if not re.fullmatch(r".+:\d+", coordinator or "") or index not in range(count or 0):
        raise UserError(
            "Give --coordinator=HOST:PORT, --num-processes=N and a --process-id from 0 to N - 1."
        )
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
