"""Process-wide settings. A command may make them; the library never does."""

import atexit
import contextlib
import gc
import math
import os
import re
import sys
import warnings
from logging import CRITICAL, getLogger
from pathlib import Path
from typing import Any

import jax
import platformdirs
from absl import logging

from mdajax.errors import UserError

MAX_CACHE_BYTES = 2**30


def prepare_process() -> None:
    """Quietens libraries, and keeps compiled programs between runs."""
    logging.set_verbosity(logging.FATAL)  # Orbax logs an error that it then raises.
    getLogger("asyncio").setLevel(CRITICAL)  # And so do the tasks that it leaves behind.
    sys.unraisablehook = _unless_loop_closed
    warnings.filterwarnings("ignore", module="PIL")  # Odd metadata, or a large but allowed size.
    gc.set_threshold(200_000)  # Tracing makes millions of objects, and few cycles.
    _cache_compilations()


def _unless_loop_closed(unraisable: Any) -> None:
    """After one array of a damaged checkpoint fails, the others' reads end in this error."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def keep_no_programs() -> None:
    jax.config.update("jax_persistent_cache_min_compile_time_secs", math.inf)


def _cache_compilations() -> None:
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("mdajax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # A GPU's autotuning cache would lie there too, and is fatal where it cannot be written.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        atexit.register(trim_cache, folder, MAX_CACHE_BYTES)
    # A cache that is read-only or half-written costs a compilation and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def trim_cache(folder: Path, limit: int) -> None:
    """Keeps the files last used. JAX's own limit would list the folder for every program."""
    with contextlib.suppress(OSError):  # Another command may be trimming it too.
        files = [(path.stat(), path) for path in folder.iterdir()]
        for about, path in sorted(files, key=lambda f: -max(f[0].st_atime, f[0].st_mtime)):
            if about.st_size > limit:
                path.unlink()
            else:
                limit -= about.st_size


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
