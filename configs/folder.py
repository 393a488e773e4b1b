"""A classifier for your own photos: give `data.dir`, and change nothing else.

It fits a linear classifier to DINOv2's frozen features, and cross-validates it. The settings after
`probe` matter only once you thaw blocks, choose augmentations or set `epochs`.
"""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.default_config()
    config.data.name = "folder"
    config.data.image_size = -1
    config.crop.whole = True
    config.crop.eval_share = 1.0
    config.model.name = "vit_small_patch14_dinov2"
    config.model.pretrained = "auto"
    config.model.frozen_blocks = 99
    config.model.shared_blocks = 99
    config.augmentations = "none"
    config.epochs = 0
    config.probe.enabled = True

    config.model.cached_views = 4
    config.crop.min_area = 0.5
    config.randaugment.table = "increasing"
    config.label_smoothing = 0.1
    config.view_budget = 4_000
    config.batch_size = 32
    config.shrink_batch = True
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 1e-3
    config.optimizer.family_rate = True
    config.optimizer.classifier_factor = 0.3
    config.optimizer.warmup_share = 0.1
    config.optimizer.weight_decay = 0.01
    config.optimizer.decay_batch_norm = False
    config.log_every_steps = 5
    config.eval_every_steps = 40
    return config
