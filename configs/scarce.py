"""Multi-DA for a few thousand small images and no pretrained weights: see docs/results.md."""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.load_config("fast")
    config.model.name = "fastnet32_64_64"
    config.model.shared_blocks = 2

    config.augmentations = "randaugment,mixup,cutmix"
    config.crop.padding = 4
    config.crop.alternate_flip = False
    config.label_smoothing = 0.0

    config.average.decay = 0.99
    config.epochs = 150
    config.batch_size = 64  # Three views of each make the 192 of a one-head step.
    return config
