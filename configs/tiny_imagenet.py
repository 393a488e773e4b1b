"""tiny-ImageNet with PreAct-ResNet-18, as in section IV.A of Hu, Sun and Qin (2022)."""

from ml_collections import ConfigDict

import mdajax


def get_config() -> ConfigDict:
    config = mdajax.load_config("cifar")
    config.data.name = "tiny_imagenet"
    config.model.name = "preact_resnet18"
    config.epochs = 200
    config.optimizer.weight_decay = 1e-4
    config.eval_every_steps = 2000
    return config
