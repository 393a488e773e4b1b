"""Backbones by name. A backbone is a stem, some blocks and a classifier, in that order."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import numpy as np

from mdajax.errors import UserError, unknown_name
from mdajax.models import convnext, densenet, fastnet, resnet_rs, resnets, timm, vit
from mdajax.models.layers import Stage
from mdajax.models.networks import Variables
from mdajax.registry import Registry

#: Takes the number of classes and returns the stages.
Stages = Callable[..., Sequence[Stage]]

_MAX_WRN_DEPTH, _MAX_WRN_WIDTH = 1000, 64
_WRN = r"wrn([0-9]+)_([0-9]+)"
_FASTNET = r"fastnet([1-9][0-9]{0,3}(?:_[1-9][0-9]{0,3}){1,5})(_full)?"
DEFAULT_PRETRAINED = "vit_small_patch14_dinov2"
_EXAMPLES = "wrn28_2", "fastnet32_192", DEFAULT_PRETRAINED, "convnext_tiny"


def _is_norm(path: tuple[Any, ...]) -> bool:
    return "norm" in str(path[-2]).lower()


@dataclasses.dataclass(frozen=True)
class Backbone:
    """An architecture, and what the rest of mdajax must know of it.

    Attributes:
        stride: evaluation rounds the side of a larger picture down to a multiple of this.
        min_side: of an image that it can take.
        tuning_rate: the rate that suits fine-tuning it, over the one that suits a ResNet.
        takes_probe: whether its logits are those of a layer named `linear`, with a bias.
        is_norm: from a parameter's path, whether `optimizer.decay_batch_norm` governs its decay.
        from_images: gives the variables that start from standardised training images.
    """

    stages: Stages
    stride: int = 32
    min_side: int = 1
    tuning_rate: float = 1.0
    takes_probe: bool = True
    is_norm: Callable[[tuple[Any, ...]], bool] = _is_norm
    from_images: Callable[[np.ndarray], Variables] | None = None


BACKBONES = Registry("model.name", reserved=f"{_WRN}|{_FASTNET}|{timm.NAMES}")
for _backbone in (
    Backbone(resnets.resnet32),
    Backbone(densenet.densenet40),
    Backbone(resnets.resnext29_2x32d),
    Backbone(resnets.preact_resnet18),
    Backbone(resnets.resnet18),
    Backbone(resnets.resnet50),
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
        is_ours = isinstance(value, Backbone)
        return value if is_ours else Backbone(partial(value, **options), takes_probe=False)
    architecture = timm.named(name) or timm.Architecture(name)
    if (shape := architecture.options | dict(options)) and architecture.family == "vit":
        return Backbone(partial(vit.vit, **shape), shape["patch"], shape["patch"], tuning_rate=0.02)
    if shape and architecture.family == "convnext":
        return Backbone(partial(convnext.convnext, **shape), min_side=32, tuning_rate=0.1)
    if match := re.fullmatch(_FASTNET, name):
        stages = partial(
            fastnet.fastnet, widths=tuple(map(int, match[1].split("_"))), overlapping=bool(match[2])
        )
        return Backbone(stages, takes_probe=False, from_images=fastnet.whitening_variables)
    match = re.fullmatch(_WRN, name)
    if not match:
        raise unknown_name("model.name", name, [*_EXAMPLES, *BACKBONES])
    depth, width = map(int, match.groups())
    if depth % 6 != 4 or not 10 <= depth <= _MAX_WRN_DEPTH or not 1 <= width <= _MAX_WRN_WIDTH:
        raise UserError(
            f"model.name={name} is not a WRN: use a depth of 10, 16, 22, 28 ... {_MAX_WRN_DEPTH}"
            f" and a width from 1 to {_MAX_WRN_WIDTH}, as in wrn28_2."
        )
    return Backbone(partial(resnets.wide_resnet, depth=depth, width=width))
