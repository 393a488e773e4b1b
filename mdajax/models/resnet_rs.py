"""ResNet-RS (Bello et al. 2021): a deep stem, pooled shortcuts, and squeeze-and-excitation."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from mdajax.models.layers import BatchNorm, Block, Classifier, Conv, Mode, Stage, halve
from mdajax.models.resnets import Stem, blocks, bottleneck


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate computed from the means of all of them."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        means = x.mean((1, 2), keepdims=True, dtype=jnp.float32)
        squeezed = nn.relu(nn.Dense(x.shape[-1] // 4, name="squeeze")(means))
        return x * nn.sigmoid(nn.Dense(x.shape[-1], name="excite")(squeezed)).astype(x.dtype)


class RSUnit(nn.Module):
    """A bottleneck that starts as the identity."""

    features: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        y = bottleneck(x, mode, self.features, self.stride)
        y = SqueezeExcite(name="gate")(BatchNorm(initial_scale=0, name="norm3")(y, mode))
        if self.stride > 1 or x.shape[-1] != self.features:
            x = Conv(self.features, 1, name="shortcut")(halve(x) if self.stride > 1 else x, mode)
            x = BatchNorm(name="shortcut_norm")(x, mode)
        return nn.relu(x + y)


def resnet_rs50(num_classes: int) -> tuple[Stage, ...]:
    """Depth 50, which has no stochastic depth."""
    convolutions = (32, 2), (32, 1), (64, 1), (64, 2)
    stem = partial(Block, tuple(partial(Stem, width, 3, stride) for width, stride in convolutions))
    classifier = partial(Classifier, num_classes, kernel_init=nn.initializers.normal(0.01))
    return stem, *blocks(RSUnit, [256, 512, 1024, 2048], [3, 4, 6, 3]), classifier
