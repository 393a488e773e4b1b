"""Setting a process up to train fast on a CPU. Importing this loads nothing heavy."""

import contextlib
import functools
import os
import platform
import re
import sys
from pathlib import Path

_MAX_DEVICES = 8  # Each keeps a copy of the train state.
_XLA_FLAGS = (
    # The default order keeps many operations ready at once, in far more memory.
    "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # Otherwise XLA ends the process if one device waits 40 seconds, as it does after Ctrl-Z.
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds=1000000000",
    "--xla_cpu_collective_call_terminate_timeout_seconds=1000000000",
)
_TUNABLES, _HUGE_PAGES = "GLIBC_TUNABLES", "glibc.malloc.hugetlb"


def usable_cores() -> int:
    """This process's own, which under a scheduler are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@functools.cache
def instructions() -> list[str]:
    """The extensions that Linux lists for this CPU."""
    about = Path("/proc/cpuinfo")
    found = about.exists() and re.search(r"^(?:flags|Features)\s*:(.*)", about.read_text(), re.M)
    return found[1].split() if found else []


def use_every_core() -> None:
    """Makes each core a JAX device, up to eight, as the commands do. Call it before using JAX.

    XLA's own threads share a small operation badly, where devices meet only to pool their results.
    This changes nothing once JAX has started, and keeps a number of CPU devices that you chose.
    """
    import jax

    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = " ".join([*_XLA_FLAGS, flags])
    is_chosen = jax.config.jax_num_cpu_devices > 0 or "device_count" in flags  # type: ignore[attr-defined]
    if not is_chosen:
        with contextlib.suppress(RuntimeError):  # JAX has started.
            jax.config.update("jax_num_cpu_devices", min(usable_cores(), _MAX_DEVICES))


def restart_with_huge_pages() -> None:
    """XLA maps a CPU step's scratch memory anew for every step.

    In 4 KiB pages, the faults take a quarter of the step or more. glibc can ask for huge pages
    instead, but only if told so as the process starts.
    """
    arguments, tunables = sys.argv[1:], os.environ.get(_TUNABLES, "")
    # Under another program, such as a notebook's %run, starting again would start that program.
    is_own_process = arguments and sys.orig_argv[-len(arguments) :] == arguments
    if is_own_process and _HUGE_PAGES not in tunables and platform.libc_ver()[0] == "glibc":
        os.environ[_TUNABLES] = f"{tunables}:{_HUGE_PAGES}=1".lstrip(":")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
