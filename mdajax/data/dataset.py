"""What every reader returns."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from mdajax.data.crops import Size
from mdajax.data.depths import ValueRanges
from mdajax.data.pictures import JpegSide, PictureCache, decode
from mdajax.errors import UserError, damaged_file

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_FINGERPRINT_SAMPLES = 64


@dataclasses.dataclass(frozen=True)
class EncodedImages:
    """Images left on disk until they are needed. Indexing selects rows, as it does in an array.

    Attributes:
        places: where each image lies, in whatever form `open` and `describe` take.
        lengths: each image's length in bytes.
        digests: what tells each image from every other.
        copies: a number that near-copies share, where they were looked for.
    """

    places: np.ndarray
    lengths: np.ndarray
    digests: np.ndarray
    open: Callable[[Any], BinaryIO]
    describe: Callable[[Any], str] = str
    cache: PictureCache | None = None
    value_ranges: ValueRanges = dataclasses.field(default_factory=dict)
    copies: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "EncodedImages":
        columns = {k: own[rows] for k, own in vars(self).items() if isinstance(own, np.ndarray)}
        return dataclasses.replace(self, **columns)

    def read(self, place: Any) -> bytes:
        with self.open(place) as file:
            return file.read()

    def picture(self, place: Any, min_side: int | None, jpeg_side: JpegSide = None) -> Image.Image:
        if self.cache and (kept := self.cache.get(place, min_side)):
            return kept
        try:
            with self.open(place) as file:
                picture = decode(file, min_side, self.value_ranges, jpeg_side)
        except ValueError as error:
            raise damaged_file(self.describe(place), error) from error
        if self.cache:
            self.cache.keep(place, min_side, picture)
        return picture


@dataclasses.dataclass(frozen=True)
class Examples:
    """Images, encoded or as one uint8 [M, H, W, 3] array, and their [M] class indices.

    Examples with equal `groups` show one thing; None means that no two are known to.
    """

    images: np.ndarray | EncodedImages
    labels: np.ndarray
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        groups = None if self.groups is None else self.groups[rows]
        return Examples(self.images[rows], self.labels[rows], groups)

    def picture(
        self, row: int, min_side: int | None = None, jpeg_side: JpegSide = None
    ) -> Image.Image:
        """One image, as `decode` gives it."""
        if isinstance(self.images, np.ndarray):
            return Image.fromarray(self.images[row])
        return self.images.picture(self.images.places[row], min_side, jpeg_side)

    @property
    def things(self) -> np.ndarray:
        """`groups`, or a number for each example."""
        return np.arange(len(self)) if self.groups is None else self.groups

    @property
    def copies(self) -> np.ndarray | None:
        return None if isinstance(self.images, np.ndarray) else self.images.copies

    @property
    def value_ranges(self) -> ValueRanges:
        return {} if isinstance(self.images, np.ndarray) else self.images.value_ranges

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
        locations: the folders or files that it was read from, into which nothing may be written.
    """

    splits: Mapping[str, Examples]
    class_names: tuple[str, ...]
    size: Size | None = None
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    notices: tuple[str, ...] = ()
    locations: tuple[Path, ...] = ()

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

    @functools.cached_property
    def files_fingerprint(self) -> str:
        """Of every encoded image's digest, and of which examples show one thing."""
        digest = hashlib.sha256()
        for _, examples in sorted(self.splits.items()):
            if isinstance(examples.images, EncodedImages):
                digest.update(examples.images.digests.tobytes())
            _, firsts, things = np.unique(examples.things, return_index=True, return_inverse=True)
            digest.update(firsts[things].astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the labels and arrays, and of encoded images' lengths and a sample of their bytes."""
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
