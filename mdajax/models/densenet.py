"""DenseNet-BC (Huang et al. 2017)."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from mdajax.models.layers import BatchNorm, Block, Classifier, Conv, Mode, Stage, halve


class DenseUnit(nn.Module):
    """Appends `growth` channels, computed through a bottleneck."""

    growth: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        y = nn.relu(BatchNorm(name="norm1")(x, mode))
        y = Conv(4 * self.growth, 1, name="conv1")(y, mode)
        y = nn.relu(BatchNorm(name="norm2")(y, mode))
        y = Conv(self.growth, name="conv2")(y, mode)
        return jnp.concatenate([x, y], axis=-1)


class Transition(nn.Module):
    """Halves the channels and the resolution."""

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        # Pooling commutes with a 1x1 convolution, and doing it first leaves a quarter of the work.
        y = halve(nn.relu(BatchNorm(name="norm")(x, mode)))
        return Conv(x.shape[-1] // 2, 1, name="conv")(y, mode)


def densenet40(num_classes: int) -> tuple[Stage, ...]:
    """Depth 40 and growth 12. A transition belongs to the block after it."""
    units = (partial(DenseUnit, 12),) * 6
    later = partial(Block, (Transition, *units))
    classifier = partial(Classifier, num_classes, activate=True)
    return partial(Conv, 24), partial(Block, units), later, later, classifier
