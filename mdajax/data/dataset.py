"""What every reader returns."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from mdajax.data.pictures import PictureCache, Size, decode
from mdajax.errors import UserError, damaged_file

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_FINGERPRINT_SAMPLES = 64


@dataclasses.dataclass(frozen=True)
class EncodedImages:
    """Images left on disk until they are needed. Indexing selects rows, as it does in an array.

    Attributes:
        places: where each image lies, in whatever form `read` and `describe` take.
        lengths: each image's length in bytes.
    """

    places: np.ndarray
    lengths: np.ndarray
    read: Callable[[Any], bytes]
    describe: Callable[[Any], str] = str
    cache: PictureCache | None = None

    def __getitem__(self, rows: np.ndarray) -> "EncodedImages":
        return dataclasses.replace(self, places=self.places[rows], lengths=self.lengths[rows])


@dataclasses.dataclass(frozen=True)
class Examples:
    """Images, encoded or as one uint8 [M, H, W, 3] array, and their [M] class indices.

    Examples with equal `groups` are copies of each other; None means that none are known to be.
    """

    images: np.ndarray | EncodedImages
    labels: np.ndarray
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        groups = None if self.groups is None else self.groups[rows]
        return Examples(self.images[rows], self.labels[rows], groups)

    def picture(self, row: int, min_side: int | None = None) -> Image.Image:
        """One image, as `decode` gives it."""
        if isinstance(self.images, np.ndarray):
            return Image.fromarray(self.images[row])
        images, place = self.images, self.images.places[row]
        try:
            if images.cache:
                return images.cache.decode(place, lambda: images.read(place), min_side)
            return decode(images.read(place), min_side)
        except ValueError as error:
            raise damaged_file(images.describe(place), error) from error

    def name(self, row: int) -> str:
        """Where one image comes from."""
        if isinstance(self.images, np.ndarray):
            return f"Image {row}"
        return self.images.describe(self.images.places[row])


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labelled images.

    Attributes:
        splits: `train`, and `validation` or `test` where there are any. Only validation data may
            choose anything.
        size: the size that all images of a small-image set share; None for photos.
        mean, std: per-channel statistics to standardise images by.
        notices: what the user should know about how the files were read.
    """

    splits: Mapping[str, Examples]
    class_names: tuple[str, ...]
    size: Size | None = None
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    notices: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for split, examples in self.splits.items():
            if not len(examples):
                raise UserError(f"The {split} data has no readable image. Check data.dir.")
            wrong = np.flatnonzero((examples.labels < 0) | (examples.labels >= self.num_classes))
            if wrong.size:
                raise UserError(
                    f"Example {wrong[0]} of the {split} data has label {examples.labels[wrong[0]]},"
                    f" but the classes are 0 to {self.num_classes - 1}. Check data.name and the"
                    " files in data.dir."
                )

    @property
    def train(self) -> Examples:
        return self.splits["train"]

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def fingerprint(self) -> str:
        """Tells data sets apart by content, wherever they lie.

        Encoded images may be too many to read, so their lengths and a sample stand for them.
        """
        digest = hashlib.sha256()
        for _, examples in sorted(self.splits.items()):
            digest.update(examples.labels.astype("<i4").tobytes())
            images = examples.images
            if isinstance(images, np.ndarray):
                digest.update(np.ascontiguousarray(images).data)
                continue
            digest.update(images.lengths.astype("<i8").tobytes())
            for place in images.places[:: 1 + len(examples) // _FINGERPRINT_SAMPLES]:
                digest.update(images.read(place))
        return digest.hexdigest()[:16]
