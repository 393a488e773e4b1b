"""timm's names for architectures, and how its checkpoints hold their weights."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mdajax.models.networks import Normalization

#: A checkpoint's arrays by name.
Weights = Mapping[str, np.ndarray]
#: The keyword arguments of a family's stages.
Options = dict[str, Any]

IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALVES = Normalization((0.5,) * 3, (0.5,) * 3)

_VITS = {"tiny": (12, 192), "small": (12, 384), "base": (12, 768), "large": (24, 1024)}
_VIT = rf"vit_({'|'.join(_VITS)})_patch(8|14|16|32)_(224|384|dinov2|reg4_dinov2)"
_CONVNEXTS = {
    "atto": ((2, 2, 6, 2), 40, "d2_in1k"),
    "femto": ((2, 2, 6, 2), 48, "d1_in1k"),
    "pico": ((2, 2, 6, 2), 64, "d1_in1k"),
    "nano": ((2, 2, 8, 2), 80, "in12k_ft_in1k"),
    "tiny": ((3, 3, 9, 3), 96, "fb_in22k_ft_in1k"),
    "small": ((3, 3, 27, 3), 96, "fb_in22k_ft_in1k"),
    "base": ((3, 3, 27, 3), 128, "fb_in22k_ft_in1k"),
    "large": ((3, 3, 27, 3), 192, "fb_in22k_ft_in1k"),
}
_CONVNEXT = rf"convnext(v2)?_({'|'.join(_CONVNEXTS)})"
NAMES = rf"{_VIT}|{_CONVNEXT}"


@dataclasses.dataclass(frozen=True)
class Architecture:
    """`family` is `vit`, `convnext` or a ResNet's name. `tag` names its usual weights."""

    family: str
    options: Options = dataclasses.field(default_factory=dict)
    tag: str = dataclasses.field(default="", compare=False)


def named(name: str) -> Architecture | None:
    """The architecture that timm calls `name`, if it is one of ours."""
    if match := re.fullmatch(_VIT, name):
        (depth, width), patch, kind = _VITS[match[1]], int(match[2]), match[3]
        is_dino = kind.endswith("dinov2")
        options = {"depth": depth, "width": width, "heads": width // 64, "hidden": 4 * width}
        options |= {"patch": patch, "grid": (518 if is_dino else int(kind)) // patch}
        options |= {"registers": 4 * ("reg4" in kind), "class_position": "reg4" not in kind}
        tag = "lvd142m" if is_dino else "augreg_in21k_ft_in1k"
        return Architecture("vit", options | {"layer_scale": is_dino}, tag)
    if match := re.fullmatch(_CONVNEXT, name):
        depths, width, tag = _CONVNEXTS[match[2]]
        shape = {"depths": depths, "widths": tuple(width << i for i in range(4))}
        version, tag = (2, "fcmae_ft_in1k") if match[1] else (1, tag)
        return Architecture("convnext", shape | {"version": version}, tag)
    return Architecture(name, tag="a1_in1k") if name in ("resnet18", "resnet50") else None


def name_of(architecture: Architecture) -> str:
    """timm's name for an architecture, or else its family's."""
    kinds = "224", "384", "dinov2", "reg4_dinov2"
    names = [f"vit_{size}_patch{p}_{k}" for size in _VITS for p in (8, 14, 16, 32) for k in kinds]
    names += [f"convnext{version}_{size}" for size in _CONVNEXTS for version in ("", "v2")]
    return next((name for name in names if named(name) == architecture), architecture.family)


def architecture_of(weights: Weights, heads: int = 0) -> Architecture:
    """What the weights' shapes show, which is all but a ViT's `heads`. Raises KeyError if none."""

    def count(prefix: str) -> int:
        return len({match[0] for name in weights if (match := re.match(rf"{prefix}\.\d+", name))})

    if "pos_embed" in weights:
        _, positions, width = weights["pos_embed"].shape
        options = {
            "depth": count("blocks"),
            "width": width,
            "heads": heads or min(max(width // 64, 1), 16),
            "hidden": len(weights["blocks.0.mlp.fc1.bias"]),
            "patch": weights["patch_embed.proj.weight"].shape[-1],
            "grid": math.isqrt(positions),
            "registers": weights["reg_token"].shape[1] if "reg_token" in weights else 0,
            "class_position": positions > math.isqrt(positions) ** 2,
            "layer_scale": "blocks.0.ls1.gamma" in weights,
        }
        return Architecture("vit", options)
    if stages := range(count("stages")):
        options = {
            "depths": tuple(count(rf"stages\.{i}\.blocks") for i in stages),
            "widths": tuple(len(weights[f"stages.{i}.blocks.0.conv_dw.bias"]) for i in stages),
            "version": 1 + ("stages.0.blocks.0.mlp.grn.bias" in weights),
        }
        return Architecture("convnext", options)
    return Architecture({3: "resnet18", 1: "resnet50"}[weights["layer1.0.conv1.weight"].shape[-1]])


def usual_normalization(architecture: Architecture) -> Normalization:
    """For weights that come without their description."""
    is_plain_vit = architecture.family == "vit" and not architecture.options["layer_scale"]
    return HALVES if is_plain_vit else IMAGENET


def _from_zero(prefix: str) -> Callable[[re.Match[str]], str]:
    return lambda match: f"{prefix}.{int(match[1]) - 1}."


_RESNET_SPELLING = (
    (r"^stem\.conv", "conv1"),
    (r"^stem\.norm", "bn1"),
    (r"^block(\d)\.unit", r"layer\1."),
    (r"shortcut_norm", "downsample.1"),
    (r"shortcut", "downsample.0"),
    (r"norm", "bn"),
    (r"classifier\.linear", "fc"),
    (r"(mean|var)$", r"running_\1"),
)
_SPELLINGS: dict[str, Sequence[tuple[str, Any]]] = {
    "vit": (
        (r"^stem\.patches", "patch_embed.proj"),
        (r"^stem\.positions", "pos_embed"),
        (r"^stem\.class_token", "cls_token"),
        (r"^stem\.registers", "reg_token"),
        (r"^block(\d+)\.", _from_zero("blocks")),
        (r"gain(\d)", r"ls\1.gamma"),
        (r"^classifier\.linear", "head"),
        (r"^classifier\.", ""),
    ),
    "convnext": (
        (r"^stem\.patches", "stem.0"),
        (r"^stem\.norm", "stem.1"),
        (r"^block(\d+)\.", _from_zero("stages")),
        (r"unit0\.halve_norm", "downsample.0"),
        (r"unit0\.halve", "downsample.1"),
        (r"unit", "blocks."),
        (r"mlp\.norm", "mlp.grn"),
        (r"gain", "gamma"),
        (r"^classifier\.linear", "head.fc"),
        (r"^classifier", "head"),
    ),
}


def weight_name(family: str, path: Sequence[str]) -> str:
    """timm's name for the variable at `path`, which starts with its collection."""
    name = ".".join(path[1:])
    for ours, theirs in *_SPELLINGS.get(family, _RESNET_SPELLING), (r"(kernel|scale)$", "weight"):
        name = re.sub(ours, theirs, name)
    return name


def ported(array: np.ndarray, rank: int) -> np.ndarray:
    """PyTorch keeps kernels as [O, I, H, W] and [O, I], and some matrices as 1x1 kernels."""
    array = array[:, :, 0, 0] if (array.ndim, rank) == (4, 2) else array
    order = {4: (2, 3, 1, 0), 2: (1, 0)}.get(array.ndim, tuple(range(array.ndim)))
    return np.ascontiguousarray(array.transpose(order), np.float32)
