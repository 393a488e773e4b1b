"""ResNet (He et al. 2016), WRN (Zagoruyko and Komodakis 2016) and ResNeXt (Xie et al. 2017)."""

from collections.abc import Sequence
from functools import partial, reduce

import flax.linen as nn
import jax
import jax.numpy as jnp

from mdajax.models.layers import BatchNorm, Block, Classifier, Conv, Mode, Stage


class Stem(nn.Module):
    """A convolution, BatchNorm and ReLU, then 3x3 max pooling at stride 2 if `pool`."""

    features: int
    size: int = 3
    stride: int = 1
    pool: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        x = Conv(self.features, self.size, self.stride, name="conv")(x, mode)
        x = nn.relu(BatchNorm(name="norm")(x, mode))
        return _max_pool(x) if self.pool else x


def _max_pool(x: jax.Array) -> jax.Array:
    """The maximum over 3x3 windows at stride 2, as one over rows and one over columns."""
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))  # After ReLU, zeros never win.
    for axis in 1, 2:
        taps = (jax.lax.slice_in_dim(x, i, i + x.shape[axis] - 2, 2, axis) for i in range(3))
        x = reduce(jnp.maximum, taps)
    return x


class BasicUnit(nn.Module):
    """Two 3x3 convolutions, with a projection on the shortcut where the shape changes."""

    features: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        y = Conv(self.features, stride=self.stride, name="conv1")(x, mode)
        y = nn.relu(BatchNorm(name="norm1")(y, mode))
        y = Conv(self.features, name="conv2")(y, mode)
        y = BatchNorm(name="norm2")(y, mode)
        return nn.relu(_shortcut(x, mode, self.features, self.stride) + y)


class BottleneckUnit(nn.Module):
    """A 3x3 convolution in `groups` groups between two 1x1 ones, on a quarter of the channels."""

    features: int
    stride: int
    groups: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        y = bottleneck(x, mode, self.features, self.stride, self.groups)
        y = BatchNorm(name="norm3")(y, mode)
        return nn.relu(_shortcut(x, mode, self.features, self.stride) + y)


def bottleneck(x: jax.Array, mode: Mode, features: int, stride: int, groups: int = 1) -> jax.Array:
    """A bottleneck's branch up to its last convolution, inside a compact module."""
    x = Conv(features // 4, 1, name="conv1")(x, mode)
    x = nn.relu(BatchNorm(name="norm1")(x, mode))
    x = Conv(features // 4, 3, stride, groups, name="conv2")(x, mode)
    x = nn.relu(BatchNorm(name="norm2")(x, mode))
    return Conv(features, 1, name="conv3")(x, mode)


def _shortcut(x: jax.Array, mode: Mode, features: int, stride: int) -> jax.Array:
    if stride == 1 and x.shape[-1] == features:
        return x
    return BatchNorm(name="shortcut_norm")(
        Conv(features, 1, stride, name="shortcut")(x, mode), mode
    )


class PreActUnit(nn.Module):
    """Two 3x3 convolutions, each after BatchNorm and ReLU. A projection shares the first pair."""

    features: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        y = nn.relu(BatchNorm(name="norm1")(x, mode))
        if self.stride > 1 or x.shape[-1] != self.features:
            x = Conv(self.features, 1, self.stride, name="shortcut")(y, mode)
        y = Conv(self.features, stride=self.stride, name="conv1")(y, mode)
        y = nn.relu(BatchNorm(name="norm2")(y, mode))
        return x + Conv(self.features, name="conv2")(y, mode)


def wide_resnet(num_classes: int, *, depth: int, width: int) -> tuple[Stage, ...]:
    """WRN-`depth`-`width`; the depth is 6n + 4 for n units a block."""
    body = blocks(PreActUnit, [16 * width, 32 * width, 64 * width], [(depth - 4) // 6] * 3)
    return partial(Conv, 16), *body, partial(Classifier, num_classes, activate=True)


def preact_resnet18(num_classes: int) -> tuple[Stage, ...]:
    """For small images: the stem keeps the resolution."""
    body = blocks(PreActUnit, [64, 128, 256, 512], [2, 2, 2, 2])
    return partial(Conv, 64), *body, partial(Classifier, num_classes, activate=True)


def resnet32(num_classes: int) -> tuple[Stage, ...]:
    """The CIFAR ResNet of depth 32."""
    body = blocks(BasicUnit, [16, 32, 64], [5, 5, 5])
    return partial(Stem, 16), *body, partial(Classifier, num_classes)


def resnext29_2x32d(num_classes: int) -> tuple[Stage, ...]:
    """The CIFAR ResNeXt with two groups of 32 channels in its first block."""
    body = blocks(partial(BottleneckUnit, groups=2), [256, 512, 1024], [3, 3, 3])
    return partial(Stem, 64), *body, partial(Classifier, num_classes)


def resnet18(num_classes: int) -> tuple[Stage, ...]:
    """The ImageNet ResNet of depth 18."""
    body = blocks(BasicUnit, [64, 128, 256, 512], [2, 2, 2, 2])
    return partial(Stem, 64, 7, 2, pool=True), *body, partial(Classifier, num_classes)


def resnet50(num_classes: int) -> tuple[Stage, ...]:
    """The ImageNet ResNet of depth 50, with the stride on its 3x3 convolutions."""
    body = blocks(BottleneckUnit, [256, 512, 1024, 2048], [3, 4, 6, 3])
    return partial(Stem, 64, 7, 2, pool=True), *body, partial(Classifier, num_classes)


def blocks(unit: Stage, widths: Sequence[int], depths: Sequence[int]) -> list[Stage]:
    """Every block but the first halves the resolution in its first unit."""
    return [
        partial(Block, tuple(partial(unit, width, 2 if i and not j else 1) for j in range(depth)))
        for i, (width, depth) in enumerate(zip(widths, depths, strict=True))
    ]
