"""A config file that brings an augmentation, a backbone and data of its own.

mdajax train --config=examples/own_parts.py --workdir=out
mdajax export --config=examples/own_parts.py --model=out/model --format=stablehlo --output=out/net
"""

from functools import partial

import flax.linen as nn
import jax
import numpy as np

import mdajax


def add_noise(key, images, labels, *, strength=0.1):
    return (images + strength * jax.random.normal(key, images.shape)).clip(0, 1), labels


class Downsample(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x, mode):
        x = nn.Conv(self.features, (3, 3), strides=2, use_bias=False, dtype=x.dtype)(x)
        # This BatchNorm follows `mode`, and pools its statistics over views and devices.
        return nn.relu(mdajax.layers.BatchNorm()(x, mode))


def small_net(num_classes):
    """A stem, a block and a classifier."""
    classifier = partial(mdajax.layers.Classifier, num_classes)
    return partial(Downsample, 8), partial(Downsample, 16), classifier


def stripes(count, seed):
    """Grey images with horizontal (0) or vertical (1) stripes."""
    random = np.random.default_rng(seed)
    labels, rows = random.integers(2, size=count), random.random((count, 16, 1)).repeat(16, 2)
    return np.where(labels[:, None, None], rows.swapaxes(1, 2), rows), labels


def get_config():
    mdajax.register_augmentation("noise", add_noise)
    mdajax.register_backbone("small_net", small_net)
    mdajax.register_data(
        "stripes", train=stripes(512, 0), test=stripes(128, 1), class_names=["across", "down"]
    )
    config = mdajax.default_config()
    config.data.name = "stripes"
    config.model.name = "small_net"
    config.model.shared_blocks = 0
    config.augmentations = "noise,mixup"
    config.average.decay = 0.99
    config.batch_size = 32
    config.epochs = 10
    return config
