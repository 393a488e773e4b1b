"""Tables that turn a magnitude, 0 to 10, into each operation's amount."""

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

# Posterize and solarize round their amounts down. The fractions below make that round as the
# published tables do.

#: torchvision's table, whose level 9 is magnitude 10.
AUTOAUGMENT: Magnitudes = MappingProxyType(
    {
        **INCREASING,
        **dict.fromkeys(("translate_x", "translate_y"), Span(0, 150 / 331, mirrored=True)),
        "posterize": Span(8.5, 4.5),
        "solarize": Span(255.9, 0.9),
    }
)

AUGMIX: Magnitudes = MappingProxyType(
    {
        **{name: INCREASING[name] for name in ("rotate", "shear_x", "shear_y")},
        **dict.fromkeys(("translate_x", "translate_y"), Span(0, 1 / 3, mirrored=True)),
        **dict.fromkeys(("autocontrast", "equalize"), Span()),
        "posterize": Span(4.99, 0.99),
        "solarize": Span(256.99, 0.99),
    }
)


def trivial_table(height: int, width: int) -> Magnitudes:
    """TrivialAugment's wide table, which moves an image of any size by up to 32 pixels."""
    return {
        "rotate": Span(0, 135, mirrored=True),
        **dict.fromkeys(("shear_x", "shear_y"), Span(0, 0.99, mirrored=True)),
        "translate_x": Span(0, 32 / width, mirrored=True),
        "translate_y": Span(0, 32 / height, mirrored=True),
        **dict.fromkeys(("identity", "autocontrast", "equalize"), Span()),
        "posterize": Span(8.5, 2.5),
        "solarize": Span(255.9, 0.9),
        **dict.fromkeys(_ENHANCEMENTS, Span(1, 1.99, mirrored=True)),
    }
