"""Backbones by name. A backbone is a stem, some blocks and a classifier, in that order."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from mdajax.errors import UserError, unknown_name
from mdajax.models import densenet, resnet_rs, resnets
from mdajax.models.layers import Stage

#: Takes the number of classes and returns the stages.
Backbone = Callable[[int], Sequence[Stage]]

_MAX_WRN_DEPTH, _MAX_WRN_WIDTH = 1000, 64

_BACKBONES: dict[str, Backbone] = {
    "resnet32": resnets.resnet32,
    "densenet40": densenet.densenet40,
    "resnext29_2x32d": resnets.resnext29_2x32d,
    "preact_resnet18": resnets.preact_resnet18,
    "resnet18": resnets.resnet18,
    "resnet50": resnets.resnet50,
    "resnet_rs50": resnet_rs.resnet_rs50,
}


def find_backbone(name: str) -> Backbone:
    """The backbone called `name`."""
    if name in _BACKBONES:
        return _BACKBONES[name]
    match = re.fullmatch(r"wrn([0-9]+)_([0-9]+)", name)
    if not match:
        raise unknown_name("model.name", name, ["wrn28_2", "wrnDEPTH_WIDTH", *_BACKBONES])
    depth, width = map(int, match.groups())
    if depth % 6 != 4 or not 10 <= depth <= _MAX_WRN_DEPTH or not 1 <= width <= _MAX_WRN_WIDTH:
        raise UserError(
            f"model.name={name} is not a WRN: use a depth of 10, 16, 22, 28 ... {_MAX_WRN_DEPTH}"
            f" and a width from 1 to {_MAX_WRN_WIDTH}, as in wrn28_2."
        )
    return partial(resnets.wide_resnet, depth=depth, width=width)
