"""The three-view method on the shipped Fashion-MNIST subset: under a minute on two CPU cores."""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.default_config()
    config.data.name = "fashion_mini"
    config.model.name = "fastnet32_64_64"
    config.model.shared_blocks = 2

    config.augmentations = "randaugment,mixup,cutmix"
    # These pictures are centred and all face one way, and the run is too short to need more.
    config.crop.padding = 0
    config.crop.flip = False
    config.randaugment.magnitude = 3
    config.randaugment.table = "increasing"
    config.mixup.alpha = 0.2
    config.cutmix.alpha = 0.2

    config.epochs = 15
    config.batch_size = 64
    config.shrink_batch = True
    config.optimizer.name = "muon"
    config.optimizer.schedule = "linear"
    config.optimizer.learning_rate = 0.1
    config.optimizer.classifier_factor = 5
    config.optimizer.momentum = 0.6
    config.optimizer.weight_decay = 0.0
    config.eval_every_steps = 125
    return config
