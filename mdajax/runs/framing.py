"""How a run frames its images, in training and in evaluation."""

import math

import numpy as np
from ml_collections import ConfigDict

from mdajax.data.crops import CropSpec, Size
from mdajax.data.dataset import Dataset, Examples
from mdajax.errors import UserError
from mdajax.inference.saved_model import SavedModel
from mdajax.runs.plan import backbone_of

_PHOTO_SIDE, _SMALL_IMAGE_SHARE = 160, 0.75
_SAMPLED, _SQUARE_UP_TO, _MOST_ASPECT = 64, 1.9, 8.0


def crops_of(
    config: ConfigDict, dataset: Dataset, start: SavedModel | None
) -> tuple[CropSpec, CropSpec]:
    """Random crops enlarge things, so evaluation may use a larger picture (Touvron 2019)."""
    size, backbone = _size(config, dataset, start), backbone_of(config)
    if min(size) < backbone.min_side:
        raise UserError(
            f"{config.model.name} needs images of at least {backbone.min_side} pixels. Raise"
            " data.image_size."
        )
    if size == dataset.size:
        return CropSpec(size), CropSpec(size, whole=config.crop.whole)
    share = 1.0 if config.crop.whole else config.crop.eval_share
    crop = CropSpec(size, share, config.crop.min_area, config.crop.whole)
    height, width = (
        max(side, int(side * config.data.eval_scale) // backbone.stride * backbone.stride)
        for side in size
    )
    return crop, CropSpec((height, width), share, whole=crop.whole)


def _size(config: ConfigDict, dataset: Dataset, start: SavedModel | None) -> Size:
    side, stride = config.data.image_size, backbone_of(config).stride
    if side < 0 and start:
        if start.class_names:  # A saved model, which has learned at its own size.
            return start.framing.size
        side = start.framing.size[0]
        if dataset.size:  # They have too little detail to gain from more.
            side = max(1, int(side * _SMALL_IMAGE_SHARE) // stride) * stride
    if side <= 0 and dataset.size:
        return dataset.size
    side = side if side > 0 else _PHOTO_SIDE
    aspect = _usual_aspect(dataset.train) if config.crop.whole else 1.0
    if 1 / _SQUARE_UP_TO <= aspect <= _SQUARE_UP_TO:
        return side, side
    # As many pixels, in the pictures' own shape.
    root = math.sqrt(np.clip(aspect, 1 / _MOST_ASPECT, _MOST_ASPECT))
    height, width = (max(1, round(side * factor / stride)) * stride for factor in (1 / root, root))
    return height, width


def _usual_aspect(examples: Examples) -> float:
    """Width over height, if three quarters of a sample lean that far, and else nearer to 1."""
    rows = np.unique(np.linspace(0, len(examples) - 1, _SAMPLED).astype(int))
    sizes = np.array([examples.picture(row, _SAMPLED).size for row in rows])
    low, high = np.quantile(sizes[:, 0] / sizes[:, 1], [0.25, 0.75])
    return float(np.clip(1.0, low, high))
