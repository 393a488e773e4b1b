"""Residual networks (He et al. 2016) and wide ones (Zagoruyko and Komodakis 2016)."""

from collections.abc import Sequence
from functools import partial

import flax.linen as nn
import jax

from mdajax.models.layers import BatchNorm, Block, Classifier, Conv, Mode, Stage


class Stem(nn.Module):
    """A convolution, BatchNorm and ReLU."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        x = Conv(self.features, name="conv")(x, mode)
        return nn.relu(BatchNorm(name="norm")(x, mode))


class BasicUnit(nn.Module):
    """Two 3x3 convolutions, with a projection on the shortcut where the shape changes."""

    features: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        y = Conv(self.features, stride=self.stride, name="conv1")(x, mode)
        y = nn.relu(BatchNorm(name="norm1")(y, mode))
        y = BatchNorm(name="norm2")(Conv(self.features, name="conv2")(y, mode), mode)
        if self.stride > 1 or x.shape[-1] != self.features:
            x = Conv(self.features, 1, self.stride, name="shortcut")(x, mode)
            x = BatchNorm(name="shortcut_norm")(x, mode)
        return nn.relu(x + y)


class PreActUnit(nn.Module):
    """Two 3x3 convolutions, each after BatchNorm and ReLU. A projection shares the first pair."""

    features: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        activated = nn.relu(BatchNorm(name="norm1")(x, mode))
        y = Conv(self.features, stride=self.stride, name="conv1")(activated, mode)
        y = Conv(self.features, name="conv2")(nn.relu(BatchNorm(name="norm2")(y, mode)), mode)
        if self.stride > 1 or x.shape[-1] != self.features:
            x = Conv(self.features, 1, self.stride, name="shortcut")(activated, mode)
        return x + y


def wide_resnet(num_classes: int, *, depth: int, width: int) -> tuple[Stage, ...]:
    """WRN-`depth`-`width`; the depth is 6n + 4 for n units a block."""
    blocks = _blocks(PreActUnit, [16 * width, 32 * width, 64 * width], [(depth - 4) // 6] * 3)
    return partial(Conv, 16), *blocks, partial(Classifier, num_classes, activate=True)


def resnet32(num_classes: int) -> tuple[Stage, ...]:
    """The CIFAR ResNet of depth 32."""
    blocks = _blocks(BasicUnit, [16, 32, 64], [5, 5, 5])
    return partial(Stem, 16), *blocks, partial(Classifier, num_classes)


def _blocks(unit: Stage, widths: Sequence[int], depths: Sequence[int]) -> list[Stage]:
    """Every block but the first halves the resolution in its first unit."""
    return [
        partial(Block, tuple(partial(unit, width, 2 if i and not j else 1) for j in range(depth)))
        for i, (width, depth) in enumerate(zip(widths, depths, strict=True))
    ]
