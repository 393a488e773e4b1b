"""Makes glibc reuse a CPU step's scratch memory.

XLA allocates that memory, gigabytes of it, anew for every step. By default glibc maps and unmaps it
each time, and the page faults can take a third of the step.
"""

import ctypes
import importlib.util
import platform
import threading
import time
from collections.abc import Callable

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From malloc.h.
_PAGES_BETWEEN_TRIMS = 16_384


def reuse_scratch_memory() -> None:
    """Keeps freed memory in one heap. Does nothing without glibc, or with an accelerator."""
    accelerated = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if accelerated or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    threading.Thread(target=_trim_when_growing, args=[libc.malloc_trim], daemon=True).start()


def _trim_when_growing(trim: Callable[[int], int]) -> None:
    """Now and then the scratch lands in a new place, and the old one must go back to the system."""
    import resource

    trimmed_at = 0
    while True:
        time.sleep(0.05)
        pages = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        if pages - trimmed_at > _PAGES_BETWEEN_TRIMS:
            trim(0)
            trimmed_at = pages
