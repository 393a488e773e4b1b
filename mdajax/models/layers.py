"""The layers that backbones are made of. Each computes in its input's precision."""

import dataclasses
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from mdajax.models.convolution import convolve, convolve_for_training

_MOMENTUM, _EPSILON = 0.9, 1e-5
_HE_FAN_OUT = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
_UNIFORM_FAN_IN = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


@dataclasses.dataclass(frozen=True)
class Mode:
    """Whether a pass is for training, and the mapped axes that batch statistics are pooled over."""

    training: bool = False
    pooled_axes: tuple[str, ...] = ()


#: Builds a module that is called as `module(x, mode)`, given its `name`.
Stage = Callable[..., nn.Module]


class Conv(nn.Module):
    """A convolution without bias, padded as PyTorch pads it."""

    features: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        shape = self.size, self.size, x.shape[-1], self.features
        kernel = self.param("kernel", _HE_FAN_OUT, shape, jnp.float32).astype(x.dtype)
        return (convolve_for_training if mode.training else convolve)(x, kernel, self.stride)


class BatchNorm(nn.Module):
    """BatchNorm with float32 statistics, applied as one multiply-add.

    Folding the mean into the offset spares the backward pass a centred copy of the input, and a
    fifth of a training step's memory with it.
    """

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        mean, var = running_mean.value, running_var.value
        if mode.training:
            mean, var = _moments(wide, mode.pooled_axes)
            running_mean.value += (1 - _MOMENTUM) * (mean - running_mean.value)
            running_var.value += (1 - _MOMENTUM) * (var - running_var.value)
        gain = scale * jax.lax.rsqrt(var + _EPSILON)
        return (wide * gain + (bias - mean * gain)).astype(x.dtype)


def _moments(x: jax.Array, pooled_axes: tuple[str, ...]) -> tuple[jax.Array, jax.Array]:
    axes = range(x.ndim - 1)
    mean, square = jax.lax.pmean(jnp.stack([x.mean(axes), (x * x).mean(axes)]), pooled_axes)
    return mean, jnp.maximum(square - mean * mean, 0)


class Block(nn.Module):
    """Units in a row: what the paper counts when it shares blocks."""

    units: Sequence[Stage]

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        for i, unit in enumerate(self.units):
            x = unit(name=f"unit{i}")(x, mode)
        return x


class Classifier(nn.Module):
    """Global average pooling and a linear layer, after BatchNorm and ReLU if `activate`."""

    num_classes: int
    activate: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        if self.activate:
            x = nn.relu(BatchNorm(name="norm")(x, mode))
        pooled = x.mean((1, 2), dtype=jnp.float32)
        return nn.Dense(self.num_classes, kernel_init=_UNIFORM_FAN_IN, name="linear")(pooled)
