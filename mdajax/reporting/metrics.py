"""A run's metrics: `metrics.jsonl`, mirrored to TensorBoard if that is installed."""

import importlib.util
import io
import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from mdajax.files import write_atomically, writing
from mdajax.outputs import METRICS_FILE, TENSORBOARD_FOLDER


class MetricsLog:
    """Appends one JSON object a line. Opening it forgets the steps that will be trained again."""

    def __init__(self, directory: Path, resumed_step: int) -> None:
        path = directory / METRICS_FILE
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        kept = [line for line in lines if _step(line) <= resumed_step]
        write_atomically(path, b"".join(kept))
        self._last_kept = b"".join(kept[-1:]).decode()
        self._path = path
        installed = importlib.util.find_spec("tensorboard")
        self._events = _Events(directory / TENSORBOARD_FOLDER, resumed_step) if installed else None

    def write(self, step: int, values: dict[str, Any]) -> None:
        """Records numbers and arrays of numbers."""
        row = {name: np.asarray(value).tolist() for name, value in values.items()}
        line = json.dumps({"step": step, **row}) + "\n"
        if line == self._last_kept:  # A run resumed at its last step evaluates again.
            return
        _append(self._path, line.encode())
        if self._events:
            self._events.write(step, row)


def read_metrics(directory: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The rows of a run's `metrics.jsonl`."""
    lines = Path(directory, METRICS_FILE).read_bytes().splitlines(keepends=True)
    return [json.loads(line) for line in lines if _step(line) < np.inf]


def _append(path: Path, content: bytes) -> None:
    with writing(path), path.open("ab") as file:
        file.write(content)


def _step(line: bytes) -> float:
    try:
        return json.loads(line)["step"] if line.endswith(b"\n") else np.inf
    except ValueError:  # A crash can leave anything in the last line.
        return np.inf


class _Events:
    def __init__(self, directory: Path, resumed_step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        directory.mkdir(exist_ok=True)
        self._event, self._path = Event, directory / f"events.out.tfevents.{time.time():.6f}"
        self._add(Event(wall_time=time.time(), file_version="brain.Event:2"))
        # On this event TensorBoard drops what it holds from that step on.
        restart = Event(step=resumed_step + 1, session_log=SessionLog(status=SessionLog.START))
        self._add(restart)

    def write(self, step: int, row: dict[str, Any]) -> None:
        event = self._event(wall_time=time.time(), step=step)
        for name, values in row.items():
            if name.endswith("_by_class"):  # A chart for each class would bury the others.
                continue
            for index, value in np.ndenumerate(values):
                event.summary.value.add(tag="/".join([name, *map(str, index)]), simple_value=value)
        self._add(event)

    def _add(self, event: Any) -> None:
        """Not through TensorBoard's own file writer, whose thread dies aloud on a full disk."""
        from tensorboard.summary.writer.record_writer import RecordWriter

        RecordWriter(record := io.BytesIO()).write(event.SerializeToString())
        _append(self._path, record.getvalue())
