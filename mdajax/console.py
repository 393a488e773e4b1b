"""Writing for people to read. A console that is closed, full or narrow never stops the work."""

import contextlib
import math
import re
import sys
from typing import Any

from tqdm import tqdm

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LOG_SECONDS = 10


class _Stream:
    """`sys.stdout` or `sys.stderr`, which escapes what it cannot encode and drops what it must."""

    def __init__(self, name: str) -> None:
        self._stream = getattr(sys, name)
        self.encoding = getattr(self._stream, "encoding", None) or "utf-8"

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            self._stream.flush()

    def flush(self) -> None:
        pass

    def isatty(self) -> bool:
        return bool(self._stream) and not self._stream.closed and self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()


def say(text: str, stream: str = "stdout") -> None:
    """Prints lines. Control characters, as a file's name may hold, are shown and not obeyed."""
    _Stream(stream).write(_CONTROLS.sub(lambda match: repr(match[0])[1:-1], text) + "\n")


class _Lines(_Stream):
    """Gives each redraw of a bar a line of its own, for a log file or a notebook."""

    def write(self, text: str) -> None:
        if line := _CONTROLS.sub("", text.replace("\x1b[A", "")).strip():
            super().write(line + "\n")


def progress_bar(*arguments: Any, **options: Any) -> "tqdm[Any]":
    """A bar on standard error. Anything but a terminal gets a plain line every ten seconds."""
    options.pop("name", None)  # Of the hub's downloads.
    stream: Any = _Stream("stderr")
    if stream.isatty():
        return tqdm(*arguments, **options, file=stream, mininterval=0.2, dynamic_ncols=True)
    delay = options.pop("delay", 0) and _LOG_SECONDS
    stream, plain = _Lines("stderr"), {"ncols": 0, "delay": delay, "mininterval": _LOG_SECONDS}
    if "bar_format" in options:
        options["bar_format"], plain["ncols"] = options["bar_format"].replace("|{bar}|", ""), 999
    return tqdm(*arguments, **options | plain, file=stream, maxinterval=math.inf)
