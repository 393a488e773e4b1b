"""Decoding image files, and framing the pictures for a network."""

import dataclasses
import io
import math
import random
import stat
from collections.abc import Callable, Hashable
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

pillow_heif.register_heif_opener()

#: What a file must end in to count as an image.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"}
    | {".bmp", ".gif", ".tif", ".tiff", ".pgm", ".ppm"}
)
_FORMATS = "JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF"

#: Sets whose images share a size up to this are trained on whole, as CIFAR is. Others are photos.
MAX_SMALL_SIDE = 96
MAX_FILE_BYTES = MAX_CACHED_BYTES = 2**30

Size = tuple[int, int]


def read_image_file(path: str | Path) -> bytes:
    """The file's content. Raises ValueError for what would never end, or not fit in memory."""
    about = Path(path).stat()
    if not stat.S_ISREG(about.st_mode) or about.st_size > MAX_FILE_BYTES:
        raise ValueError("not an ordinary file of at most 1 GiB")
    return Path(path).read_bytes()


def decode(content: bytes, min_side: int | None = None) -> Image.Image:
    """An image file as an upright RGB picture, on white where it is transparent.

    It is halved for as long as no side falls below `min_side`, which a JPEG does while it decodes.
    Raises ValueError for anything unreadable, and past Pillow's limit of 179 million pixels.
    """
    try:
        picture: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        full_side = min(picture.size)
        if min_side:
            picture.draft("RGB", (min_side, min_side))
        ImageOps.exif_transpose(picture, in_place=True)
        picture = _to_rgb(picture)
        if (factor := _reduction(min(picture.size), min_side)) > 1:
            picture = picture.reduce(factor)
    except Image.UnidentifiedImageError:
        raise ValueError("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise ValueError("more than the limit of 179 million pixels") from None
    except Exception as error:  # Pillow's decoders raise many types.
        raise ValueError(str(error)) from error
    picture.info = {"full_side": full_side}
    return picture


def _reduction(side: int, min_side: int | None) -> int:
    return 2 ** max(0, (side // min_side).bit_length() - 1) if min_side else 1


class PictureCache:
    """Keeps decoded pictures until it is full. It changes the time taken, never a picture."""

    def __init__(self, limit: int = MAX_CACHED_BYTES) -> None:
        self._room = limit
        self._kept: dict[Hashable, tuple[np.ndarray, int, int | None]] = {}

    def decode(
        self, name: Hashable, read: Callable[[], bytes], min_side: int | None
    ) -> Image.Image:
        """What `decode` gives for the file `name`, which is read only if it has to be."""
        if name in self._kept:
            pixels, side, kept_for = self._kept[name]
            if _reduction(side, min_side) == _reduction(side, kept_for):
                return Image.fromarray(pixels)
        picture = decode(read(), min_side)
        size = 3 * picture.width * picture.height
        if name not in self._kept and size <= self._room:
            self._room -= size
            self._kept[name] = np.asarray(picture), picture.info["full_side"], min_side
        return picture


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
        values = np.asarray(picture)
        clear = values == picture.info.get("transparency", -1)
        picture = Image.fromarray(np.where(clear, 255, values >> 8).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def small_size(sizes: set[Size]) -> Size | None:
    """The one size of a small-image set with these `sizes`, or None for photos."""
    size, *others = sizes
    return size if not others and max(size) <= MAX_SMALL_SIDE else None


@dataclasses.dataclass(frozen=True)
class Framing:
    """How pictures of any shape become arrays of one.

    Attributes:
        size: the arrays' height and width.
        crop_share: evaluation sees this share of the largest centred box of that shape.
        min_area: training sees a random box of at least this share of the area; at 1 it sees
            what evaluation does.
    """

    size: Size
    crop_share: float = 1.0
    min_area: float = 1.0

    @property
    def min_side(self) -> int:
        """Decoding at no less than this, the smallest box still has a pixel for each of ours."""
        return math.ceil(max(self.size) / min(self.crop_share / 2, math.sqrt(0.75 * self.min_area)))

    def for_evaluation(self) -> "Framing":
        """Without what only training uses."""
        return Framing(self.size, self.crop_share)

    def centre_crop(self, picture: Image.Image) -> np.ndarray:
        scale = self.crop_share * min(picture.height / self.size[0], picture.width / self.size[1])
        return self._resize(picture, scale * self.size[1], scale * self.size[0], 0.5, 0.5)

    def random_crop(self, picture: Image.Image, draws: random.Random) -> np.ndarray:
        """A box of random area and aspect (Szegedy et al. 2015), or the centre if none fits."""
        for _ in range(10 if self.min_area < 1 else 0):
            area = draws.uniform(self.min_area, 1) * picture.width * picture.height
            aspect = (4 / 3) ** draws.uniform(-1, 1)
            width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
            if width <= picture.width and height <= picture.height:
                return self._resize(picture, width, height, draws.random(), draws.random())
        return self.centre_crop(picture)

    def _resize(
        self, picture: Image.Image, width: float, height: float, across: float, down: float
    ) -> np.ndarray:
        left, top = across * max(0, picture.width - width), down * max(0, picture.height - height)
        box = left, top, min(left + width, picture.width), min(top + height, picture.height)
        return np.asarray(picture.resize(self.size[::-1], Image.Resampling.BICUBIC, box))
