"""Process-wide settings. A command may make them; the library never does."""

import ctypes
import platform
import warnings

import jax
import platformdirs
from absl import logging

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def prepare_process() -> None:
    """Quietens libraries and tunes compilation and memory, before JAX starts a back end."""
    logging.set_verbosity(logging.ERROR)
    _cache_compilations()
    _keep_freed_memory()


def _cache_compilations() -> None:
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("mdajax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A cache that is read-only or half-written costs a compilation and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _keep_freed_memory() -> None:
    """XLA allocates a CPU step's scratch memory anew each step; glibc would unmap it each time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
