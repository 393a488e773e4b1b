"""The way in for every command. It imports nothing heavy, as it may start the process again."""

import os
import sys
from typing import NoReturn

from mdajax.cpu.process import restart_with_huge_pages


def launch(*command: str) -> NoReturn:
    """Runs `command` with this process's arguments, and exits."""
    restart_with_huge_pages()
    while os.open(os.devnull, os.O_RDWR) <= 2:
        pass  # A closed standard stream's number must not go to a file that we write.
    from mdajax.cli.commands import main

    code = main([*command, *sys.argv[1:]], is_own_process=True)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and change the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)
