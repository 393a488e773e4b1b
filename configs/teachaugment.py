"""TeachAugment alone on CIFAR-100 with WRN-28-10, in the recipe that its author released.

For CIFAR-10 that recipe has `teachaugment.smoothing = 0.2`.
"""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.default_config()
    config.data.name = "cifar100"
    config.model.name = "wrn28_10"

    config.augmentations = "teachaugment"
    config.teachaugment.n_inner = 5
    config.teachaugment.smoothing = 0.1
    config.teachaugment.colour_weight = 10
    config.teachaugment.snapshot_share = 10 / 200
    config.teachaugment.replay_decay = 0.9
    config.cutout.side = 16

    config.epochs = 200
    config.batch_size = 128
    config.optimizer.learning_rate = 0.1
    config.optimizer.warmup_share = 5 / 200
    config.optimizer.weight_decay = 5e-4
    config.optimizer.clip_norm = 5
    config.eval_every_steps = 1950
    return config
