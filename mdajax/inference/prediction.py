"""Classifying image files, with the preprocessing that validation uses."""

import csv
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import jax
import numpy as np

from mdajax.data.listing import list_images
from mdajax.data.pictures import Framing, decode, read_image_file
from mdajax.data.streams import in_parallel

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_PIXELS_A_DEVICE, _MAX_BATCH = 1_200_000, 256


class Prediction(NamedTuple):
    """A file's likeliest classes, best first. If it was unreadable, `error` says why instead."""

    path: str
    classes: tuple[str, ...] = ()
    probabilities: tuple[float, ...] = ()
    error: str = ""


def find_files(paths: Paths) -> list[str]:
    """Files as they are given, and the images at any depth below each folder."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    named = (os.path.expanduser(path) for path in given)  # noqa: PTH111  (Path would respell it)
    return [file for name in named for file in (list_images(name) if _is_folder(name) else [name])]


def predict_files(
    probabilities: Callable[[np.ndarray], jax.Array],
    class_names: Sequence[str],
    framing: Framing,
    files: Sequence[str],
    top_k: int,
) -> Iterator[Prediction]:
    """One prediction for each file, in order. `probabilities` takes a uint8 batch."""
    if top_k < 1:
        raise ValueError(f"top_k must be at least 1, got {top_k}.")

    def load(index: int) -> tuple[np.ndarray, str]:
        try:
            return framing.centre_crop(decode(read_image_file(files[index]), framing.min_side)), ""
        except (OSError, ValueError) as error:
            return blank, getattr(error, "strerror", str(error))

    blank, size = np.zeros((*framing.size, 3), np.uint8), _batch_size(framing, len(files))
    loaded = in_parallel(load, range(len(files)), ahead=2 * size)
    for start in range(0, len(files), size):
        crops, errors = zip(*itertools.islice(loaded, size), strict=True)
        rows = np.asarray(probabilities(np.array([*crops, *[blank] * (size - len(crops))])))
        for path, row, error in zip(files[start : start + size], rows, errors, strict=False):
            best = [] if error else np.argsort(-row, kind="stable")[:top_k].tolist()
            names = tuple(class_names[i] for i in best)
            yield Prediction(path, names, tuple(row[best].tolist()), error)


def write_csv(predictions: Iterable[Prediction], file: TextIO) -> None:
    """A row for each class of each prediction, in which a spreadsheet finds no formula."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["path", "class", "probability"])
    for path, classes, probabilities, _ in predictions:
        for name, probability in zip(classes, probabilities, strict=True):
            writer.writerow([_as_text(path, "./"), _as_text(name, "'"), f"{probability:.6f}"])


def _as_text(cell: str, prefix: str) -> str:
    is_formula = re.match(r"\s*[=+@-]|[\t\r]", cell) and not re.fullmatch(r"[+-][\d.]*", cell)
    return prefix + cell if is_formula else cell


def _is_folder(name: str) -> bool:
    return bool(name) and Path(name).is_dir()


def _batch_size(framing: Framing, count: int) -> int:
    """A power of two for each device, so that few shapes are compiled, and no more than needed."""
    devices = jax.local_device_count()
    most = min(_MAX_BATCH, _PIXELS_A_DEVICE // math.prod(framing.size), (2 * count - 1) // devices)
    return devices * 2 ** (max(1, most).bit_length() - 1)
