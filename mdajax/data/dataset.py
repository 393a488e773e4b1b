"""What every reader returns."""

import dataclasses
import hashlib

import numpy as np

from mdajax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Examples:
    """uint8 [M, H, W, 3] images in memory, and their [M] class indices."""

    images: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labelled images, with the per-channel mean and standard deviation to standardise them by."""

    train: Examples
    test: Examples
    class_names: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        for split, examples in ("training", self.train), ("test", self.test):
            wrong = np.flatnonzero((examples.labels < 0) | (examples.labels >= self.num_classes))
            if wrong.size:
                raise UserError(
                    f"Example {wrong[0]} of the {split} data has label {examples.labels[wrong[0]]},"
                    f" but the classes are 0 to {self.num_classes - 1}. Check data.name and the"
                    " files in data.dir."
                )

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def image_size(self) -> tuple[int, int]:
        return self.train.images.shape[1], self.train.images.shape[2]

    def fingerprint(self) -> str:
        """Tells data sets apart by content, wherever and in whichever format they lie."""
        digest = hashlib.sha256()
        for examples in self.train, self.test:
            digest.update(np.ascontiguousarray(examples.images).data)
            digest.update(examples.labels.astype("<i4").tobytes())
        return digest.hexdigest()[:16]
