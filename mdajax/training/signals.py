"""Lets the loop finish its step and save before Ctrl-C, SIGTERM or SIGHUP takes effect."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_NAMES = "SIGINT", "SIGTERM", "SIGHUP"


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that collects the signals received. A second Ctrl-C is not deferred."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    # Python delivers signals to the main thread only.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in signal.Signals if is_main and number.name in _NAMES]
    # `nohup` has SIGHUP ignored, so that the run goes on.
    numbers = [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
