"""The few-epoch recipe, for CIFAR-100 and other small images. `epochs` alone sets its budget."""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.default_config()
    config.data.name = "cifar100"
    config.model.name = "fastnet32_192"
    config.model.shared_blocks = 1

    config.augmentations = "auto"
    config.crop.padding = -1
    config.crop.alternate_flip = True
    config.label_smoothing = 0.2

    config.epochs = 6
    config.batch_size = 192
    config.shrink_batch = True
    config.optimizer.name = "muon"
    config.optimizer.schedule = "linear"
    config.optimizer.learning_rate = 0.12
    config.optimizer.classifier_factor = 5
    config.optimizer.momentum = 0.6
    config.optimizer.weight_decay = 0.0
    config.eval_every_steps = 0
    return config
