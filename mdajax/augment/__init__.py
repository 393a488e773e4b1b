"""Batched augmentations that run on the device: `(key, images, labels) -> (images, labels)`.

Images are uint8, or floats in [0, 1]. They are [B, H, W, 3], or grey as [B, H, W, 1] or [B, H, W],
and come back as they came. Labels are [B, C] class probabilities.
"""

from mdajax.augment import teach
from mdajax.augment.crop_flip import random_crop, random_flip
from mdajax.augment.erasing import cutout, random_erasing
from mdajax.augment.magnitudes import EFFICIENTNET, INCREASING, Span
from mdajax.augment.mixing import cutmix, mixup
from mdajax.augment.policies import augmix, autoaugment, color_jitter, randaugment, trivial_augment
from mdajax.augment.protocol import Augmenter, Target, chain, lift, one_of

Learner = Target  # Its earlier name.

__all__ = [
    "EFFICIENTNET",
    "INCREASING",
    "Augmenter",
    "Learner",
    "Span",
    "Target",
    "augmix",
    "autoaugment",
    "chain",
    "color_jitter",
    "cutmix",
    "cutout",
    "lift",
    "mixup",
    "one_of",
    "randaugment",
    "random_crop",
    "random_erasing",
    "random_flip",
    "teach",
    "trivial_augment",
]
