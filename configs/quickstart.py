"""The three-view method on the shipped Fashion-MNIST subset: about a minute on two CPU cores."""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.default_config()
    config.data.name = "fashion_mini"
    config.model.name = "wrn10_1"
    config.model.shared_blocks = 2

    config.augmentations = "randaugment,mixup,cutmix"
    # These pictures are centred and all face one way, and the run is too short to need more.
    config.crop.padding = 0
    config.crop.flip = False
    config.randaugment.magnitude = 3
    config.randaugment.table = "increasing"
    config.mixup.alpha = 0.2
    config.cutmix.alpha = 0.2

    config.epochs = 6
    config.batch_size = 16
    config.optimizer.learning_rate = 0.05
    config.eval_every_steps = 500
    return config
