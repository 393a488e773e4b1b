"""Tables that turn a RandAugment magnitude, 0 to 10, into each operation's amount."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple


class Span(NamedTuple):
    """An amount at magnitudes 0 and 10. If `mirrored`, half the draws move the opposite way."""

    start: float = 0.0
    end: float = 0.0
    mirrored: bool = False


Magnitudes = Mapping[str, Span]

_ENHANCEMENTS = ("color", "contrast", "brightness", "sharpness")

#: Every operation that has an amount is the identity at magnitude 0 and grows from there.
INCREASING: Magnitudes = MappingProxyType(
    {
        "rotate": Span(0, 30, mirrored=True),  # degrees
        "shear_x": Span(0, 0.3, mirrored=True),
        "shear_y": Span(0, 0.3, mirrored=True),
        "translate_x": Span(0, 0.45, mirrored=True),  # share of the side
        "translate_y": Span(0, 0.45, mirrored=True),
        "autocontrast": Span(),
        "equalize": Span(),
        "invert": Span(),
        "posterize": Span(8, 4),  # bits kept
        "solarize": Span(256, 0),  # threshold
        "solarize_add": Span(0, 110),
        **dict.fromkeys(_ENHANCEMENTS, Span(1, 1.9, mirrored=True)),
        "cutout": Span(0, 40),  # side in pixels
    }
)

#: EfficientNet's table, which fits the multi-DA paper's description. Posterize and solarize get
#: milder as the magnitude grows, and the enhancements are the identity at magnitude 5.
EFFICIENTNET: Magnitudes = MappingProxyType(
    {
        **INCREASING,
        "posterize": Span(0, 4),
        "solarize": Span(0, 256),
        **dict.fromkeys(_ENHANCEMENTS, Span(0.1, 1.9)),
    }
)

TABLES = {"increasing": INCREASING, "efficientnet": EFFICIENTNET}
