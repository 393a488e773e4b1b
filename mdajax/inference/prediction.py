"""Classifying pictures, with the preprocessing that validation uses."""

import contextlib
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from PIL import Image

from mdajax.data.crops import CropSpec
from mdajax.data.depths import ValueRanges
from mdajax.data.listing import walk
from mdajax.data.pictures import decode, from_image, open_image_file
from mdajax.data.streams import in_parallel
from mdajax.errors import UserError
from mdajax.text import csv_row, is_formula

#: A file's path or content, a Pillow image, or a uint8 [H, W] or [H, W, 1, 3 or 4] array.
Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
#: One of those or a folder's path, several, or a uint8 [B, H, W, C] array.
Sources = Source | Iterable[Source]

_COLUMNS = "path", "class", "probability", "unfamiliar"


class _Answer(NamedTuple):
    path: str
    classes: tuple[str, ...] = ()
    probabilities: tuple[float, ...] = ()
    error: str = ""


class Prediction(_Answer):
    """A picture's likeliest classes, best first. If it was unreadable, `error` says why instead.

    `path` is empty unless it came from a file. It unpacks into those four; `unfamiliar` says
    whether the picture is unlike all that the model was trained on, or is None if it cannot tell.
    """

    unfamiliar: bool | None = None

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, unfamiliar={self.unfamiliar})"


def find_sources(given: Sources) -> tuple[list[Any], list[str], list[Path]]:
    """Pictures as they are given and the files below each folder; notices; and where they lie."""
    sources, notices, locations = list[Any](), list[str](), list[Path]()
    for source in _each(given):
        if not isinstance(source, str | os.PathLike):
            sources.append(_checked(source))
            continue
        name = os.path.expanduser(source)  # noqa: PTH111  (Path would respell it)
        locations += [Path(name)] if name else []
        if name and Path(name).is_dir():
            listing = walk(name)
            sources += listing.root.images()
            notices += listing.notices
            locations += listing.linked
        else:
            sources.append(name)
    return sources, notices, locations


def _each(given: Any) -> Iterable[Any]:
    if hasattr(given, "shape"):
        array = np.asarray(given)
        is_grey_batch = array.ndim == 3 and array.shape[-1] > 4
        return array if array.ndim == 4 or is_grey_batch or array.dtype.kind in "OU" else [array]
    is_one = isinstance(given, str | bytes | bytearray | memoryview) or hasattr(given, "read")
    return given if isinstance(given, Iterable) and not is_one else [given]


def _checked(source: Any) -> bytes | Image.Image:
    if isinstance(source, Image.Image):
        with contextlib.suppress(OSError, ValueError):  # It fails again later, as its `error`.
            source.load()  # Here, as threads must not read one open file together.
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    array = np.asarray(source)
    is_picture = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (1, 3, 4))
    if array.dtype != np.uint8 or not is_picture or not array.size:
        found = f"{array.dtype} {array.shape}" if array.ndim else type(source).__name__
        raise UserError(
            "A picture is a path, bytes, a Pillow image, or a uint8 [H, W] or [H, W, 3] array."
            f" Got {found}."
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def read_picture(source: Any, min_side: int, ranges: ValueRanges) -> Image.Image:
    """One of `find_sources`' pictures. Raises OSError or ValueError if it is unreadable."""
    if isinstance(source, Image.Image):
        return from_image(source, min_side, ranges)
    with io.BytesIO(source) if isinstance(source, bytes) else open_image_file(source) as file:
        return decode(file, min_side, ranges)


def in_batches(
    function: Callable[[np.ndarray], Sequence[Any]],
    sources: Sequence[Any],
    crop: CropSpec,
    ranges: ValueRanges,
    size: int,
) -> Iterator[tuple[Any, ...]]:
    """For each picture: its error, if it is unreadable, and its row of `function`'s outputs.

    That gets uint8 batches of exactly `size`, and works on one while the next is decoded.
    """

    def load(index: int) -> tuple[np.ndarray, str]:
        try:
            return crop.centre_crop(read_picture(sources[index], crop.min_side, ranges)), ""
        except (OSError, ValueError) as error:
            return blank, getattr(error, "strerror", None) or str(error)

    def started() -> Iterator[tuple[Sequence[str], Sequence[Any]]]:
        for _ in range(0, len(sources), size):
            crops, errors = zip(*itertools.islice(loaded, size), strict=True)
            yield errors, function(np.array([*crops, *[blank] * (size - len(crops))]))

    blank, indices = np.zeros((*crop.size, 3), np.uint8), range(len(sources))
    loaded = map(load, indices) if size == 1 else in_parallel(load, indices, ahead=2 * size)
    for (errors, outputs), _ in itertools.pairwise(itertools.chain(started(), [((), ())])):
        yield from zip(errors, *map(np.asarray, outputs), strict=False)


def write_csv(predictions: Iterable[Prediction], file: TextIO) -> None:
    """A row for each class of each prediction, in which a spreadsheet finds no formula."""
    file.write(csv_row(_COLUMNS))
    for own in predictions:
        path = "./" * is_formula(own.path) + own.path
        unfamiliar = {True: "true", False: "false", None: ""}[own.unfamiliar]
        for name, probability in zip(own.classes, own.probabilities, strict=True):
            file.write(csv_row([path, name, f"{probability:.6f}", unfamiliar]))


def is_prediction_csv(content: bytes) -> bool:
    return content.startswith(csv_row(_COLUMNS[:3]).rstrip().encode())
