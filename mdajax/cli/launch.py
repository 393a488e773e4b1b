"""The way in for every command. It imports nothing heavy, as it may start the process again."""

import os
import platform
import sys
from typing import NoReturn

_TUNABLES, _HUGE_PAGES = "GLIBC_TUNABLES", "glibc.malloc.hugetlb"


def launch(*command: str) -> NoReturn:
    """Runs `command` with this process's arguments, and exits."""
    _restart_with_huge_pages()
    while os.open(os.devnull, os.O_RDWR) <= 2:
        pass  # A closed standard stream's number must not go to a file that we write.
    from mdajax.cli.commands import main

    code = main([*command, *sys.argv[1:]])
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and change the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)


def _restart_with_huge_pages() -> None:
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
