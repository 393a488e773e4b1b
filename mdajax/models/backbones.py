"""Backbones by name. A backbone is a stem, some blocks and a classifier, in that order."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import flax.linen as nn

from mdajax.errors import UserError, unknown_name
from mdajax.models import densenet, resnet_rs, resnets
from mdajax.models.layers import Stage
from mdajax.registry import Registry

#: Takes the number of classes and returns the stages.
Backbone = Callable[[int], Sequence[Stage]]

_MAX_WRN_DEPTH, _MAX_WRN_WIDTH = 1000, 64

_WRN = r"wrn([0-9]+)_([0-9]+)"
_SHIPPED: dict[str, Backbone] = {
    "resnet32": resnets.resnet32,
    "densenet40": densenet.densenet40,
    "resnext29_2x32d": resnets.resnext29_2x32d,
    "preact_resnet18": resnets.preact_resnet18,
    "resnet18": resnets.resnet18,
    "resnet50": resnets.resnet50,
    "resnet_rs50": resnet_rs.resnet_rs50,
}
BACKBONES = Registry(_SHIPPED, reserved=_WRN)


def register_backbone(name: str, backbone: Backbone) -> None:
    """Makes `name` a choice for `model.name`.

    Args:
        backbone: takes the number of classes and returns stages: a stem, any blocks, and a
            classifier that ends in [B, C] logits. A stage is a Linen module's class, or a
            `partial` of one, whose instances are called as `module(x, mode)`.
    """
    stages = backbone(2) if callable(backbone) else None
    is_valid = isinstance(stages, Sequence) and len(stages) >= 2 and all(map(_is_stage, stages))
    if not is_valid:
        raise UserError(
            f"The backbone {name!r} must take the number of classes and return two or more stages:"
            " Linen classes or partials of them, as in partial(Block, features=64), not instances."
        )
    BACKBONES.add(name, backbone)


def _is_stage(stage: object) -> bool:
    return callable(stage) and not isinstance(stage, nn.Module)


def find_backbone(name: str) -> Backbone:
    """The backbone called `name`."""
    if name in BACKBONES:
        return BACKBONES[name]
    match = re.fullmatch(_WRN, name)
    if not match:
        raise unknown_name("model.name", name, ["wrn28_2", "wrnD_K", *BACKBONES])
    depth, width = map(int, match.groups())
    if depth % 6 != 4 or not 10 <= depth <= _MAX_WRN_DEPTH or not 1 <= width <= _MAX_WRN_WIDTH:
        raise UserError(
            f"model.name={name} is not a WRN: use a depth of 10, 16, 22, 28 ... {_MAX_WRN_DEPTH}"
            f" and a width from 1 to {_MAX_WRN_WIDTH}, as in wrn28_2."
        )
    return partial(resnets.wide_resnet, depth=depth, width=width)
