"""Fine-tunes an ImageNet ResNet-18 on your own photos: give `data.dir`, and change nothing else."""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.default_config()
    config.data.name = "folder"
    config.data.image_size = 160
    config.data.eval_scale = 1.2
    config.data.validation_share = 0.1
    config.model.name = "resnet18"
    config.model.pretrained = "resnet18.a1_in1k"
    config.model.frozen_blocks = 2
    config.model.shared_blocks = 3
    config.model.dropout = 0.5

    # At this budget, several views did no better than this one: see docs/results.md.
    config.augmentations = "trivial_augment"
    config.crop.min_area = 0.2
    config.crop.eval_share = 1.0
    config.randaugment.table = "increasing"
    config.label_smoothing = 0.2

    config.epochs = 0
    config.view_budget = 10_000
    config.batch_size = 32
    config.shrink_batch = True
    config.optimizer.name = "adamw"
    config.optimizer.learning_rate = 1e-3
    config.optimizer.classifier_factor = 3
    config.optimizer.warmup_share = 0.1
    config.optimizer.weight_decay = 0.01
    config.optimizer.decay_batch_norm = False
    config.log_every_steps = 5
    config.eval_every_steps = 40
    return config
