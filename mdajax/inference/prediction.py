"""Classifying image files, with the preprocessing that validation uses."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import jax
import numpy as np

from mdajax.data.crops import CropSpec
from mdajax.data.depths import ValueRanges
from mdajax.data.listing import walk
from mdajax.data.pictures import decode, open_image_file
from mdajax.data.streams import in_parallel
from mdajax.text import csv_row, is_formula

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_COLUMNS = "path", "class", "probability"
_PIXELS_A_DEVICE, _MAX_BATCH = 1_200_000, 256


class Prediction(NamedTuple):
    """A file's likeliest classes, best first. If it was unreadable, `error` says why instead."""

    path: str
    classes: tuple[str, ...] = ()
    probabilities: tuple[float, ...] = ()
    error: str = ""


def find_files(paths: Paths) -> tuple[list[str], list[str], list[Path]]:
    """Files as they are given and the images below each folder; notices; and where they lie."""
    files, notices, locations = list[str](), list[str](), list[Path]()
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        name = os.path.expanduser(given)  # noqa: PTH111  (Path would respell it)
        locations += [Path(name)] if name else []
        if name and Path(name).is_dir():
            listing = walk(name)
            files += listing.root.images()
            notices += listing.notices
            locations += listing.linked
        else:
            files.append(name)
    return files, notices, locations


def predict_files(
    probabilities: Callable[[np.ndarray], jax.Array],
    class_names: Sequence[str],
    crop: CropSpec,
    value_ranges: ValueRanges,
    files: Sequence[str],
    top_k: int,
) -> Iterator[Prediction]:
    """One prediction for each file, in order. `probabilities` takes a uint8 batch."""
    if top_k < 1:
        raise ValueError(f"top_k must be at least 1, got {top_k}.")

    def load(index: int) -> tuple[np.ndarray, str]:
        try:
            with open_image_file(files[index]) as file:
                return crop.centre_crop(decode(file, crop.min_side, value_ranges)), ""
        except (OSError, ValueError) as error:
            return blank, getattr(error, "strerror", str(error))

    blank, size = np.zeros((*crop.size, 3), np.uint8), _batch_size(crop, len(files))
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
    file.write(csv_row(_COLUMNS))
    for path, classes, probabilities, _ in predictions:
        for name, probability in zip(classes, probabilities, strict=True):
            file.write(csv_row(["./" * is_formula(path) + path, name, f"{probability:.6f}"]))


def is_prediction_csv(content: bytes) -> bool:
    return content.startswith(csv_row(_COLUMNS).encode())


def _batch_size(crop: CropSpec, count: int) -> int:
    """A power of two for each device, so that few shapes are compiled, and no more than needed."""
    devices = jax.local_device_count()
    most = min(_MAX_BATCH, _PIXELS_A_DEVICE // math.prod(crop.size), (2 * count - 1) // devices)
    return devices * 2 ** (max(1, most).bit_length() - 1)
