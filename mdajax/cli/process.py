"""Process-wide settings. A command may make them; the library never does."""

import atexit
import gc
import math
import sys
import warnings
from logging import CRITICAL, getLogger
from typing import Any

import jax
from absl import logging

from mdajax import caches


def prepare_process() -> None:
    """Quietens libraries, and keeps compiled programs between runs."""
    logging.set_verbosity(logging.FATAL)  # Orbax logs an error that it then raises.
    getLogger("asyncio").setLevel(CRITICAL)  # And so do the tasks that it leaves behind.
    sys.unraisablehook = _unless_loop_closed
    warnings.filterwarnings("ignore", module="PIL")  # Odd metadata, or a large but allowed size.
    gc.set_threshold(200_000)  # Tracing makes millions of objects, and few cycles.
    # Lowering is quicker without a Python traceback for every operation.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    _cache_compilations()


def _unless_loop_closed(unraisable: Any) -> None:
    """After one array of a damaged checkpoint fails, the others' reads end in this error."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def keep_no_programs() -> None:
    jax.config.update("jax_persistent_cache_min_compile_time_secs", math.inf)


def _cache_compilations() -> None:
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = caches.program_folder()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # A GPU's autotuning cache would lie there too, and is fatal where it cannot be written.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        atexit.register(caches.trim, folder)
    # A cache that is read-only or half-written costs a compilation and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
