"""The three-view method on the shipped Fashion-MNIST subset: about a minute on two CPU cores."""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.default_config()
    config.data.name = "fashion_mini"
    config.model.name = "wrn10_1"
    config.model.shared_blocks = 2

    config.augmentations = "randaugment,mixup,cutmix"
    config.crop.padding = 1
    config.randaugment.magnitude = 3
    config.randaugment.table = "increasing"
    config.mixup.alpha = 0.2
    config.cutmix.alpha = 0.2

    config.epochs = 9
    config.batch_size = 16
    config.optimizer.learning_rate = 0.02
    config.eval_every_steps = 500
    return config
