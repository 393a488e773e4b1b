"""Cropping and resizing pictures for a network."""

import dataclasses
import math
import random

import numpy as np
from PIL import Image

#: Sets whose images share a size up to this are trained on whole, as CIFAR is. Others are photos.
MAX_SMALL_SIDE = 96

Size = tuple[int, int]


def small_size(sizes: set[Size]) -> Size | None:
    """The one size of a small-image set with these `sizes`, or None for photos."""
    size, *others = sizes
    return size if not others and 0 < max(size) <= MAX_SMALL_SIDE else None


@dataclasses.dataclass(frozen=True)
class CropSpec:
    """How pictures of any shape become arrays of one.

    Attributes:
        size: the arrays' height and width.
        crop_share: evaluation sees this share of the largest centred box of that shape.
        min_area: training sees a random box of at least this share of the area; at 1 it sees
            what evaluation does.
        whole: whether a picture is stretched to that shape, where it would otherwise be cut.
    """

    size: Size
    crop_share: float = 1.0
    min_area: float = 1.0
    whole: bool = False

    @property
    def min_side(self) -> int:
        """Decoding at no less than this, the smallest box still has a pixel for each of ours."""
        share = 1.0 if self.whole else self.crop_share / 2
        return math.ceil(max(self.size) / min(share, math.sqrt(0.75 * self.min_area)))

    def for_evaluation(self) -> "CropSpec":
        """Without what only training uses."""
        return dataclasses.replace(self, min_area=1.0)

    def centre_crop(self, picture: Image.Image) -> np.ndarray:
        if self.crop_share == 1 and picture.size[::-1] == self.size:
            return np.asarray(picture)
        return self._resize(picture, *self._centre(picture), 0.5, 0.5)

    def shown(self, picture: Image.Image, side: int) -> Image.Image:
        """What evaluation sees, in its true shape and with this long side."""
        width, height = self._centre(picture)
        size = tuple(max(1, round(side * own / max(width, height))) for own in (height, width))
        return Image.fromarray(
            CropSpec((size[0], size[1]))._resize(picture, width, height, 0.5, 0.5)
        )

    def _centre(self, picture: Image.Image) -> tuple[float, float]:
        if self.whole:
            return picture.size
        scale = self.crop_share * min(picture.height / self.size[0], picture.width / self.size[1])
        return scale * self.size[1], scale * self.size[0]

    def random_crop(self, picture: Image.Image, draws: random.Random) -> np.ndarray:
        """A box of random area and aspect (Szegedy et al. 2015), or the centre if none fits."""
        box = self._random_box(picture.size, draws)
        return self._resize(picture, *box) if box else self.centre_crop(picture)

    def side_needed(self, size: Size, draws: random.Random, count: int) -> int:
        """As `min_side`, for the next `count` crops of a picture of this width and height."""
        boxes = [self._random_box(size, draws) for _ in range(count)]
        scales = (max(self.size[1] / box[0], self.size[0] / box[1]) if box else 1 for box in boxes)
        return min(self.min_side, math.ceil(min(size) * max(scales)))

    def _random_box(self, size: Size, draws: random.Random) -> tuple[float, ...] | None:
        for _ in range(10 if self.min_area < 1 else 0):
            area = draws.uniform(self.min_area, 1) * size[0] * size[1]
            aspect = (4 / 3) ** draws.uniform(-1, 1) * (size[0] / size[1] if self.whole else 1)
            width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
            if width <= size[0] and height <= size[1]:
                return width, height, draws.random(), draws.random()
        return None

    def _resize(
        self, picture: Image.Image, width: float, height: float, across: float, down: float
    ) -> np.ndarray:
        left, top = across * max(0, picture.width - width), down * max(0, picture.height - height)
        box = left, top, min(left + width, picture.width), min(top + height, picture.height)
        return np.asarray(picture.resize(self.size[::-1], Image.Resampling.BICUBIC, box))
