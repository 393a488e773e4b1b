"""CIFAR-100 with WRN-28-2, as in section IV.A of Hu, Sun and Qin (2022)."""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.default_config()
    config.data.name = "cifar100"
    config.model.name = "wrn28_2"
    config.model.shared_blocks = 1

    config.method = "multi_da"
    config.augmentations = "randaugment,mixup,cutmix"
    config.randaugment.num_ops = 1
    config.randaugment.magnitude = 6
    config.randaugment.table = "efficientnet"
    config.beta.schedule = "adaptive"
    config.beta.momentum = 0.9

    config.epochs = 600
    config.batch_size = 128
    config.optimizer.learning_rate = 0.1
    config.optimizer.weight_decay = 5e-4
    return config
