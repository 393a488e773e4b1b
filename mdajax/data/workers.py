"""Loading in Grain's worker processes, which unlike threads scale to all of a host's cores."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from mdajax.errors import UserError


def in_workers(load: Callable[[int], Any], indices: range, workers: int) -> Iterator[Any]:
    """`load(i)` for each index in order. Each worker gets a pickled copy of `load`."""
    import grain

    def load_or_explain(index: int) -> Any:
        try:
            return load(index)
        except (UserError, OSError) as error:  # Raised here, it would come with a traceback's text.
            return error

    loads = grain.MapDataset.range(indices.start, indices.stop).map(load_or_explain)
    options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=8)
    in_turn = loads.to_iter_dataset(grain.ReadOptions(0, 0))
    results = iter(in_turn.mp_prefetch(options, _follow_parent))
    try:
        for result in results:
            if isinstance(result, Exception):
                raise result
            yield result
    finally:
        results.close()
        del results
        gc.collect()  # A cycle holds each worker's last result, and so its shared memory.


def _follow_parent(index: int, count: int) -> None:
    """Leaves Ctrl-C to the training process, which must save first, and ends if that is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    for number in (number for number in signal.Signals if number.name in ("SIGINT", "SIGHUP")):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
