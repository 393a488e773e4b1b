"""Decoding image files into upright RGB pictures, within a memory budget."""

import contextlib
import functools
import io
import os
import stat
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile

from mdajax.data import depths, metadata
from mdajax.data.depths import ValueRanges

MAX_FILE_BYTES = MAX_CACHED_BYTES = 2**30
MAX_DECODING_BYTES = 2**31

#: From a JPEG's upright width and height, a `min_side` of its own.
JpegSide = Callable[[tuple[int, int]], int] | None

_BYTES_A_PIXEL, _BYTES_A_DEEP_PIXEL = 12, 40


@functools.cache
def _formats() -> tuple[str, ...]:
    """All that Pillow opens but EPS, which it would hand to Ghostscript to run as a program."""
    Image.preinit()  # The common formats, so that they are tried first.
    Image.init()
    return tuple(name for name in Image.ID if name != "EPS")


@functools.cache
def image_suffixes() -> frozenset[str]:
    """The suffixes that promise an image which we can decode."""
    formats = _formats()
    known = (suffix for suffix, name in Image.registered_extensions().items() if name in formats)
    return frozenset({*known, ".heic", ".heif", ".hif"})


def open_image_file(path: str | Path) -> BinaryIO:
    """Opens a file. Raises ValueError for what would never end, or not fit in memory."""
    about = os.stat(path)  # noqa: PTH116  (a Path for each of a million files is slow)
    if not stat.S_ISREG(about.st_mode) or about.st_size > MAX_FILE_BYTES:
        raise ValueError("not an ordinary file of at most 1 GiB")
    return open(path, "rb")  # noqa: PTH123


def is_image(path: str) -> bool:
    """Whether a file begins as an image does, whatever its name."""
    try:
        with open_image_file(path) as file:
            return bool(_open(file))
    except Exception:  # Pillow's readers raise many types.
        return False


def decode(
    file: BinaryIO,
    min_side: int | None = None,
    ranges: ValueRanges | None = None,
    jpeg_side: JpegSide = None,
) -> Image.Image:
    """An image file as an upright RGB picture, on white where it is transparent.

    It is halved for as long as no side falls below `min_side`, which a JPEG does while it decodes.
    Its `info` has the short `full_side`, and for more than 8 bits the `extremes` of the values.
    Raises ValueError for anything unreadable, and past Pillow's limit of 179 million pixels.
    """
    try:
        try:
            return _decode(file, min_side, ranges or {}, jpeg_side=jpeg_side)
        except Exception:
            if not (bare := metadata.stripped(file)):
                raise
            return _decode(io.BytesIO(bare.content), min_side, ranges or {}, bare.orientation)
    except Image.UnidentifiedImageError:
        raise ValueError("not an image in a known format") from None
    except Image.DecompressionBombError:
        raise ValueError("more than the limit of 179 million pixels") from None
    except Exception as error:  # Pillow's decoders raise many types.
        raise ValueError(str(error)) from error


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    file.seek(4)
    if file.read(4) == b"ftyp" and not file.read(4).startswith(b"avi"):
        import pillow_heif

        pillow_heif.register_heif_opener()
        return Image.open(file, formats=("HEIF", *_formats()))
    return Image.open(file, formats=_formats())


def _decode(
    file: BinaryIO,
    min_side: int | None,
    ranges: ValueRanges,
    orientation: int | None = None,
    jpeg_side: JpegSide = None,
) -> Image.Image:
    source = _open(file)
    info: dict[str | tuple[int, int], object] = {"full_side": min(source.size)}
    if jpeg_side and source.format == "JPEG":
        is_turned = metadata.orientation(source) in range(5, 9)
        min_side = jpeg_side((source.height, source.width) if is_turned else source.size)
    if min_side:
        source.draft("RGB", (min_side, min_side))
    is_deep = depths.is_deep(source)
    cost = source.width * source.height * (_BYTES_A_DEEP_PIXEL if is_deep else _BYTES_A_PIXEL)
    with _BUDGET.reserve(cost):
        picture: Image.Image = source
        if is_deep:
            picture, info["extremes"] = depths.to_8_bits(source, lambda: _open(file), ranges)
        source.load()
        picture = metadata.upright(_to_rgb(picture), orientation or metadata.orientation(source))
        if (factor := _reduction(min(picture.size), min_side)) > 1:
            picture = picture.reduce(factor)
    picture.info = info
    return picture


def from_image(image: Image.Image, min_side: int, ranges: ValueRanges) -> Image.Image:
    """As `decode`, for a picture that is already open. It is left as it is."""
    if image.mode.startswith(("I", "F")):  # Of more than 8 bits.
        image.save(file := io.BytesIO(), "TIFF")
        return decode(file, min_side, ranges)
    picture = metadata.upright(_to_rgb(image), metadata.orientation(image))
    return picture.reduce(_reduction(min(picture.size), min_side))


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.has_transparency_data:
        clear = picture if picture.mode == "RGBA" else picture.convert("RGBA")
        picture = Image.new("RGB", picture.size, "white")
        picture.paste(clear, mask=clear)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _reduction(side: int, min_side: int | None) -> int:
    return 2 ** max(0, (side // min_side).bit_length() - 1) if min_side else 1


class MemoryBudget:
    """Makes a thread wait until its bytes are free. One that needs more than all goes alone."""

    def __init__(self, limit: int) -> None:
        self._limit, self._used, self._changed = limit, 0, threading.Condition()

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._used or self._used + size <= self._limit)
            self._used += size
        try:
            yield
        finally:
            with self._changed:
                self._used -= size
                self._changed.notify_all()


_BUDGET = MemoryBudget(MAX_DECODING_BYTES)


class PictureCache:
    """Keeps decoded pictures until it is full. It changes the time taken, never a picture."""

    def __init__(self, limit: int = MAX_CACHED_BYTES) -> None:
        self._room = limit
        self._kept: dict[Hashable, tuple[np.ndarray, int, int | None]] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return PictureCache, (0,)  # A worker's copy keeps nothing, or each would take the limit.

    def get(self, name: Hashable, min_side: int | None) -> Image.Image | None:
        """The picture that `decode` would give, if it is kept."""
        if name in self._kept:
            pixels, side, kept_for = self._kept[name]
            if _reduction(side, min_side) == _reduction(side, kept_for):
                return Image.fromarray(pixels)
        return None

    def keep(self, name: Hashable, min_side: int | None, picture: Image.Image) -> None:
        size = 3 * picture.width * picture.height
        if name not in self._kept and size <= self._room:
            self._room -= size
            self._kept[name] = np.asarray(picture), picture.info["full_side"], min_side
