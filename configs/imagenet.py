"""ImageNet with ResNet-RS-50, as in section IV.B of Hu, Sun and Qin (2022).

On a machine too small for 3 x 1,024 views at once, raise `micro_batches`.
"""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.default_config()
    config.data.name = "imagenet2012"
    config.data.image_size = 160
    config.data.extra_eval_size = 224
    config.data.balance = False
    config.model.name = "resnet_rs50"
    config.model.shared_blocks = 3
    config.model.dropout = 0.25

    config.augmentations = "randaugment,mixup,cutmix"
    config.randaugment.num_ops = 2
    config.randaugment.magnitude = 10
    config.randaugment.table = "efficientnet"
    config.label_smoothing = 0.1

    config.epochs = 350
    config.batch_size = 1024
    config.optimizer.learning_rate = 0.4
    config.optimizer.warmup_share = 5 / 350
    config.optimizer.weight_decay = 4e-5
    config.optimizer.decay_batch_norm = False
    config.eval_every_steps = 5000
    config.checkpoint_every_seconds = 600
    return config
