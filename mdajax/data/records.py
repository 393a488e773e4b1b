"""Random access to the records in TFRecord and ArrayRecord files, without TensorFlow."""

import functools
import struct
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from mdajax.errors import UserError, damaged_file

_MAX_OPEN_FILES = 64


class Records(Protocol):
    """A record's place is its file's number and a position that only the format understands."""

    def scan(self, file: int) -> Iterator[tuple[int, bytes]]:
        """The position and content of each record in a file."""

    def read(self, file: int, position: int) -> bytes:
        """One record. Safe to call from several threads."""


class TFRecords:
    """Each record is its length, a checksum of that, its content, and a checksum of that."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def scan(self, file: int) -> Iterator[tuple[int, bytes]]:
        position, end = 0, self._paths[file].stat().st_size
        while position < end:
            record = self.read(file, position)
            yield position, record
            position += len(record) + 16

    def read(self, file: int, position: int) -> bytes:
        path = self._paths[file]
        with path.open("rb") as stream:
            stream.seek(position)
            (length,) = struct.unpack("<Q4x", stream.read(12).ljust(12))
            if position + length + 16 > path.stat().st_size:
                raise damaged_file(path, "a record runs past its end")
            return stream.read(length)


class ArrayRecords:
    def __init__(self, paths: Sequence[Path]) -> None:
        try:
            from array_record.python.array_record_module import ArrayRecordReader
        except ImportError as error:
            raise UserError(
                f"{paths[0]} is an ArrayRecord file, which needs the array-record package. Where"
                " that does not install, as on Windows, prepare the data as tfrecord."
            ) from error

        self._paths = paths
        self._open = lambda file: ArrayRecordReader(str(paths[file]), "readahead_buffer_size:0")
        # Opening reads a file's whole index, but a large set has too many files to keep all open.
        self._kept_open = functools.lru_cache(_MAX_OPEN_FILES)(
            lambda file: (self._open(file), threading.Lock())
        )

    def __reduce__(self) -> tuple[type, tuple[Sequence[Path]]]:
        return ArrayRecords, (self._paths,)  # A worker opens the files for itself.

    def scan(self, file: int) -> Iterator[tuple[int, bytes]]:
        reader = self._open(file)
        try:
            if not reader.ok():
                raise damaged_file(self._paths[file], "not an ArrayRecord file")
            for position in range(reader.num_records()):
                yield position, reader.read([position])[0]
        finally:
            if reader.ok():
                reader.close()

    def read(self, file: int, position: int) -> bytes:
        reader, lock = self._kept_open(file)
        with lock:
            return reader.read([position])[0]
