"""A user's own arrays as a data set."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from mdajax.data import copies
from mdajax.data.crops import small_size
from mdajax.data.dataset import Dataset, Examples
from mdajax.data.splits import joined_groups
from mdajax.errors import UserError

#: Images and their class indices.
Arrays = tuple[ArrayLike, ArrayLike]

_MAX_CLASSES, _SAMPLED_VALUES, _CHUNK, _MIN_STD = 10**6, 10**7, 256, 0.01


def from_arrays(splits: Mapping[str, Arrays], class_names: Sequence[str] | None) -> Dataset:
    """Copies the arrays, so that changing them later changes no run."""
    examples = {split: _examples(split, *arrays) for split, arrays in splits.items()}
    count = 1 + max(int(own.labels.max()) for own in examples.values())
    names = tuple(map(str, range(count) if class_names is None else class_names))
    if len(names) < 2:
        raise UserError("The data needs at least two classes.")
    images = np.asarray(examples["train"].images)
    sample = images[:: 1 + images.size // _SAMPLED_VALUES].reshape(-1, 3) / 255
    mean, std = sample.mean(0).round(4).tolist(), sample.std(0).round(4).clip(_MIN_STD).tolist()
    sizes = {np.asarray(own.images).shape[1:3] for own in examples.values()}
    return Dataset(examples, names, small_size(sizes), tuple(mean), tuple(std))


def _examples(split: str, images: ArrayLike, labels: ArrayLike) -> Examples:
    pixels, classes = _pixels(split, np.asarray(images)), np.asarray(labels)
    if classes.dtype.kind not in "iub" or classes.shape not in ((len(pixels),), (len(pixels), 1)):
        raise UserError(
            f"The {split} labels must be {len(pixels):,} class indices, one for each image, got"
            f" {classes.dtype}{list(classes.shape)}. Convert one-hot labels with .argmax(-1), and"
            " names with np.unique(names, return_inverse=True)."
        )
    if classes.min() < 0 or classes.max() >= _MAX_CLASSES:
        raise UserError(f"The {split} labels must be from 0 to {_MAX_CLASSES - 1:,}.")
    return Examples(pixels, classes.ravel().astype(np.int32))


def _pixels(split: str, images: np.ndarray) -> np.ndarray:
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or not images.size:
        raise UserError(
            f"The {split} images must be [M, H, W, 3], or grey as [M, H, W], got"
            f" {list(images.shape)}. Convert channels-first ones with .transpose(0, 2, 3, 1)."
        )
    top = 255 if images.dtype.kind in "iu" else 1
    if images.dtype.kind not in "iubf" or not 0 <= images.min() <= images.max() <= top:
        raise UserError(
            f"The {split} images must be integers from 0 to 255 or floats from 0 to 1. Do not"
            " standardise them: the model does."
        )
    pixels = np.empty((*images.shape[:3], 3), np.uint8)
    for start in range(0, len(images), _CHUNK):  # In chunks, to spare memory.
        chunk = images[start : start + _CHUNK]
        pixels[start : start + _CHUNK] = chunk if top == 255 else np.round(chunk * np.float32(255))
    return pixels


def with_copies_grouped(dataset: Dataset) -> Dataset:
    """Marks the copies and near-copies among training arrays, for holding some out."""
    images = np.asarray(dataset.train.images)
    digests = np.array([hashlib.sha256(image.tobytes()).digest() for image in images], "S32")
    signatures = np.array([copies.signature(Image.fromarray(image)) for image in images])
    groups = joined_groups(digests, copies.group_copies(signatures))
    train = dataclasses.replace(dataset.train, groups=groups)
    return dataclasses.replace(dataset, splits={**dataset.splits, "train": train})
