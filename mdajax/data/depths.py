"""Images of more than 8 bits: which values are black and white, and scaling them to 8 bits.

A file seldom says how much of its type it uses: scanners put 12 bits in 16, and floats may end
at 1 or at 255. So the range is found from the values, once for a whole data set.
"""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile

#: The values of black and white, for `integer` files and for `float` files.
ValueRanges = Mapping[str, tuple[float, float]]

_USUAL_WHITES = 1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1
_FAR, _FEW_LEVELS, _PHOTOMETRIC_TAG = 4, 8, 262
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


class Extremes(NamedTuple):
    kind: str
    low: float
    high: float


def value_ranges(files: Iterable[Extremes]) -> dict[str, tuple[float, float]]:
    """The range of each kind of file. It leaves out a few files far brighter than the rest."""
    by_kind: dict[str, list[tuple[float, float]]] = {}
    for kind, low, high in files:
        by_kind.setdefault(kind, []).append((low, high))
    return {kind: _range(*np.transpose(extremes)) for kind, extremes in by_kind.items()}


def _range(lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
    low, typical = float(lows.min()), np.quantile(highs, 0.9, method="higher")
    high = float(highs[highs <= _FAR * typical].max() if typical > 0 else highs.max())
    white = next((white for white in _USUAL_WHITES if white >= high), high)
    if high <= low or (low >= 0 and high - low >= white / 8):
        return 0.0, float(white)
    return low, high  # Signed values, or ones that the usual range would give under 32 levels.


def count_faint(files: Iterable[Extremes], ranges: ValueRanges) -> int:
    """How many files have detail that their range leaves only a few levels."""
    spans = {kind: white - black for kind, (black, white) in ranges.items()}
    return sum(
        0 < 256 * (high - low) < _FEW_LEVELS * spans.get(kind, 0) for kind, low, high in files
    )


def is_deep(picture: ImageFile.ImageFile) -> bool:
    """Whether a file that is not loaded yet has more than 8 bits a value."""
    return picture.mode[0] in "IF" or bool(_DEEP_COLOUR.fullmatch(_raw_mode(picture)))


def to_8_bits(
    picture: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile], ranges: ValueRanges
) -> tuple[Image.Image, Extremes]:
    """A deep picture scaled by its kind's range, or by its own if that is missing or far off."""
    if len(picture.getbands()) == 1:
        values = np.asarray(picture)
        is_clear = values == picture.info["transparency"] if picture.has_transparency_data else None
        alpha = None if is_clear is None else Image.fromarray(~is_clear)
    else:
        values = np.asarray(picture)[..., :3].astype(np.uint16) << 8 | _low_bytes(reopen())
        alpha = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    kind = "float" if values.dtype.kind == "f" else "integer"
    extremes = Extremes(kind, *_extremes(values))
    black, white = ranges.get(kind, (0, 0))
    if white <= black or extremes.high - black > _FAR * (white - black):
        black, white = value_ranges([extremes])[kind]
    if getattr(picture, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == 0:  # A TIFF in which 0 is white.
        black, white = white, black
    levels = (values - np.float32(black)).astype(np.float32, copy=False)
    levels *= 256 / (white - black)
    scaled = Image.fromarray(np.nan_to_num(levels, copy=False).clip(0, 255).astype(np.uint8))
    if alpha:
        scaled.putalpha(alpha)
    return scaled, extremes


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """Without one value far from all the others, which marks a hot pixel or a gap in the data."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = map(float, (finite.min(), finite.max()) if finite.size else (0, 0))
    inner = finite[(finite > low) & (finite < high)]
    least, most = map(float, (inner.min(), inner.max()) if inner.size else (0, 0))
    reach = _FAR * (most - least) or np.inf
    is_marker = low < 0 and least - low > reach  # Zero is black, however far it lies.
    return least if is_marker else low, most if high - most > reach else high


def _raw_mode(picture: ImageFile.ImageFile) -> str:
    arguments = picture.tile[0].args if picture.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_bytes(picture: ImageFile.ImageFile) -> np.ndarray:
    """Pillow keeps the high byte of 16-bit colour, so the wrong byte order gives the low one."""
    mode = _raw_mode(picture)
    is_big_endian = mode[-1] == "B" or (mode[-1] == "N" and sys.byteorder == "big")
    swapped = mode[:-1] + ("L" if is_big_endian else "B")

    def with_mode(arguments: Any) -> Any:
        return (swapped, *arguments[1:]) if isinstance(arguments, tuple) else swapped

    picture.tile = [tile._replace(args=with_mode(tile.args)) for tile in picture.tile]
    return np.asarray(picture)[..., :3]
