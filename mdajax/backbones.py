"""Backbones by name. A backbone is a stem, some blocks and a classifier, in that order."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import numpy as np

from mdajax.errors import UserError, unknown_name
from mdajax.models import densenet, fastnet, pretrained, resnet_rs, resnets
from mdajax.models.layers import Stage
from mdajax.models.networks import Variables
from mdajax.registry import Registry

#: Takes the number of classes and returns the stages.
Stages = Callable[..., Sequence[Stage]]

_MAX_WRN_DEPTH, _MAX_WRN_WIDTH = 1000, 64
_WRN = r"wrn([0-9]+)_([0-9]+)"
_FASTNET = r"fastnet([1-9][0-9]{0,3}(?:_[1-9][0-9]{0,3}){1,5})"


def _is_norm(path: tuple[Any, ...]) -> bool:
    return "norm" in str(path[-2]).lower()


@dataclasses.dataclass(frozen=True)
class Backbone:
    """An architecture, and what the rest of mdajax must know of it.

    Attributes:
        stride: evaluation rounds the side of a larger picture down to a multiple of this.
        checkpoints: how to read pretrained weights and standardise images for them, if it can.
        is_norm: from a parameter's path, whether `optimizer.decay_batch_norm` governs its decay.
        from_images: gives the variables that start from standardised training images.
    """

    stages: Stages
    stride: int = 32
    checkpoints: pretrained.Checkpoints | None = None
    is_norm: Callable[[tuple[Any, ...]], bool] = _is_norm
    from_images: Callable[[np.ndarray], Variables] | None = None


BACKBONES = Registry("model.name", reserved=f"{_WRN}|{_FASTNET}")
for _backbone in (
    Backbone(resnets.resnet32),
    Backbone(densenet.densenet40),
    Backbone(resnets.resnext29_2x32d),
    Backbone(resnets.preact_resnet18),
    Backbone(resnets.resnet18, checkpoints=pretrained.TIMM_RESNETS),
    Backbone(resnets.resnet50, checkpoints=pretrained.TIMM_RESNETS),
    Backbone(resnet_rs.resnet_rs50),
):
    BACKBONES.add(_backbone.stages.__name__, _backbone, is_shipped=True)


def register_backbone(name: str, backbone: Stages) -> None:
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


def find_backbone(name: str, options: Mapping[str, Any] = {}) -> Backbone:
    """The backbone called `name`."""
    if name in BACKBONES:
        value = BACKBONES[name].value
        return value if isinstance(value, Backbone) else Backbone(partial(value, **options))
    if match := re.fullmatch(_FASTNET, name):
        stages = partial(fastnet.fastnet, widths=tuple(map(int, match[1].split("_"))))
        return Backbone(stages, from_images=fastnet.whitening_variables)
    match = re.fullmatch(_WRN, name)
    if not match:
        raise unknown_name("model.name", name, ["wrn28_2", "wrnD_K", "fastnet32_192", *BACKBONES])
    depth, width = map(int, match.groups())
    if depth % 6 != 4 or not 10 <= depth <= _MAX_WRN_DEPTH or not 1 <= width <= _MAX_WRN_WIDTH:
        raise UserError(
            f"model.name={name} is not a WRN: use a depth of 10, 16, 22, 28 ... {_MAX_WRN_DEPTH}"
            f" and a width from 1 to {_MAX_WRN_WIDTH}, as in wrn28_2."
        )
    return Backbone(partial(resnets.wide_resnet, depth=depth, width=width))
