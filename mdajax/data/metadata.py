"""A picture's metadata. Only its orientation matters, and no fault in it may cost the picture."""

import contextlib
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from PIL import ExifTags, Image

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"

#: A stretch of a file, whether its pixels need it, and any EXIF data in it.
_Segment = tuple[bytes, bool, bytes]


class Stripped(NamedTuple):
    content: bytes
    orientation: int


def orientation(picture: Image.Image) -> int:
    """The EXIF orientation, or 1 if there is none that can be read."""
    with contextlib.suppress(Exception):  # Pillow's parser raises many types.
        if exif := picture.getexif():
            return int(exif.get(ExifTags.Base.Orientation, 1))
    return _orientation_in(picture.info.get("exif") or b"")


def _orientation_in(exif: bytes) -> int:
    """Finds the tag, in either byte order, even in EXIF data that is cut off."""
    found = re.search(rb"\x01\x12\0\x03\0\0\0\x01\0(.)|\x12\x01\x03\0\x01\0\0\0(.)\0", exif)
    return ord(found[1] or found[2]) if found else 1


def upright(picture: Image.Image, orientation: int) -> Image.Image:
    return picture.transpose(_TURNS[orientation]) if orientation in _TURNS else picture


def stripped(file: BinaryIO) -> Stripped | None:
    """A PNG or JPEG file without the metadata that Pillow would stop at. None for other files."""
    file.seek(0)
    start = file.read(len(_PNG))
    if not start.startswith((_PNG, _JPEG)):
        return None
    segments = list((_png_chunks if start == _PNG else _jpeg_segments)(start + file.read()))
    content = b"".join(part for part, is_needed, _ in segments if is_needed)
    return Stripped(content, _orientation_in(b"".join(exif for *_, exif in segments)))


def _png_chunks(content: bytes) -> Iterator[_Segment]:
    yield _PNG, True, b""
    start = len(_PNG)
    while start < len(content):
        chunk = content[start : start + 12 + int.from_bytes(content[start : start + 4])]
        kind, start = chunk[4:8], start + len(chunk)
        yield chunk, kind[:1].isupper() or kind == b"tRNS", chunk[8:-4] if kind == b"eXIf" else b""


def _jpeg_segments(content: bytes) -> Iterator[_Segment]:
    yield _JPEG, True, b""
    start = len(_JPEG)
    while b"\xff\xc0" <= (marker := content[start : start + 2]) < b"\xff\xff":
        if marker == b"\xff\xda":  # The compressed pixels begin.
            break
        segment = content[start : start + 2 + int.from_bytes(content[start + 2 : start + 4])]
        start += len(segment)
        # Of the applications' segments, only Adobe's bears on the pixels: it names their colours.
        is_needed = marker < b"\xff\xe0" or marker == b"\xff\xee"
        yield segment, is_needed, segment[4:] if segment[4:8] == b"Exif" else b""
    yield content[start:], True, b""
