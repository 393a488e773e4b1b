"""Joining the processes of several hosts into one run."""

import os
import re

import jax

from mdajax.errors import UserError


def join_cluster() -> None:
    """Joins the other hosts that JAX can find by itself."""
    _compile_alike()
    try:
        # Left to itself, JAX gives a task one GPU, even if it is its host's only task.
        is_alone = _is_one_task_a_host() and "JAX_LOCAL_DEVICE_IDS" not in os.environ
        jax.distributed.initialize(local_device_ids=[] if is_alone else None)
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
    _compile_alike()
    # Any other name may resolve to an address that the rest cannot reach, as behind a NAT.
    is_loopback = re.match(r"localhost:|127\.|\[::1\]", coordinator or "")
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        coordinator_bind_address=coordinator if is_loopback else None,
        cluster_detection_method="deactivate",
    )


def _is_one_task_a_host() -> bool:
    tasks, hosts = (os.environ.get(name) for name in ("SLURM_NTASKS", "SLURM_STEP_NUM_NODES"))
    return os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == "1" or (bool(tasks) and tasks == hosts)


def _compile_alike() -> None:
    """Only host 0 writes to the cache. If it alone skips compiling, the rest may wait for it."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_enable_compilation_cache", False)
