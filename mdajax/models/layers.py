"""The layers that backbones are made of. Each computes in its input's precision."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from mdajax import lanes
from mdajax.models.convolution import Activation, convolve, convolve_for_training

#: A random stream that is the same in every lane, where all others differ.
BY_IMAGE = "by_image"

_MOMENTUM, _EPSILON = 0.9, 1e-5
_UNIFORM_FAN_IN = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


@dataclasses.dataclass(frozen=True)
class Mode:
    """The kind of pass.

    Attributes:
        training: use and update batch statistics.
        pooled_axes: the mapped axes that batch statistics are pooled over.
        dropout: the rate before the classifier's linear layer.
        frozen: the names of the stages that run as in evaluation all the same.
    """

    training: bool = False
    pooled_axes: tuple[str, ...] = ()
    dropout: float = 0.0
    frozen: tuple[str, ...] = ()


#: Builds a module that is called as `module(x, mode)`, given its `name`.
Stage = Callable[..., nn.Module]


class Conv(nn.Module):
    """A convolution without bias, padded as PyTorch pads it.

    Given `BatchNorm.activation`, it applies that first, in less time and memory than two layers.
    """

    features: int
    size: int = 3
    stride: int = 1
    groups: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode, activation: Activation | None = None) -> jax.Array:
        shape = self.size, self.size, x.shape[-1] // self.groups, self.features
        kernel = self.param("kernel", _he_fan_out, shape).astype(x.dtype)
        apply = convolve_for_training if mode.training else convolve
        if self.groups == 1:
            return apply(x, activation, kernel, self.stride)

        def of_group(i: int) -> jax.Array:  # Apart, so that each takes the back end's fast form.
            own = jax.tree.map(lambda a: jnp.split(a, self.groups, -1)[i], (x, activation, kernel))
            return apply(*own, self.stride)

        return jnp.concatenate([of_group(i) for i in range(self.groups)], -1)


def _he_fan_out(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    # Few sizes are drawn, as compiling the draw for each shape would take seconds in all.
    drawn = next(size for size in (4**n for n in range(9, 32)) if size >= math.prod(shape))
    return _as_kernel(jax.random.normal(key, (drawn,), jnp.float32), shape)


@partial(jax.jit, static_argnums=1)
def _as_kernel(normal: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    fan_out = math.prod(shape) // shape[-2]
    return normal[: math.prod(shape)].reshape(shape) * math.sqrt(2 / fan_out)


class BatchNorm(nn.Module):
    """BatchNorm with float32 statistics, applied as one multiply-add.

    Folding the mean into the offset spares the backward pass a centred copy of the input, and a
    fifth of a training step's memory with it.
    """

    initial_scale: float = 1.0

    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        gain, offset = self.activation(x, mode)
        return (x * gain + offset).astype(x.dtype)

    @nn.compact
    def activation(self, x: jax.Array, mode: Mode) -> Activation:
        """This layer and a ReLU after it, for a `Conv` to apply to `x`."""
        shape = x.shape[-1:]
        scale = self.param(
            "scale", nn.initializers.constant(self.initial_scale), shape, jnp.float32
        )
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        mean, var = running_mean.value, running_var.value
        if mode.training:
            mean, var = lanes.moments(x, mode.pooled_axes)
            running_mean.value += (1 - _MOMENTUM) * (mean - running_mean.value)
            running_var.value += (1 - _MOMENTUM) * (var - running_var.value)
        gain = scale * jax.lax.rsqrt(var + _EPSILON)
        return Activation(gain, bias - mean * gain)


def halve(x: jax.Array) -> jax.Array:
    """2x2 average pooling. An odd last row or column is averaged on its own."""
    for axis in 1, 2:
        if x.shape[axis] % 2:  # Not `jnp.pad`, whose edge mode the ONNX converter gets wrong.
            x = jnp.concatenate([x, jax.lax.slice_in_dim(x, -1, None, axis=axis)], axis)
    cells = x.reshape(x.shape[0], x.shape[1] // 2, 2, x.shape[2] // 2, 2, x.shape[3])
    top, bottom = jnp.unstack(cells, axis=2)
    left, right = jnp.unstack(top + bottom, axis=3)
    return (left + right) / 4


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
    kernel_init: nn.initializers.Initializer = _UNIFORM_FAN_IN

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        if self.activate:
            x = nn.relu(BatchNorm(name="norm")(x, mode))
        pooled = x.mean((1, 2), dtype=jnp.float32)
        if mode.dropout:
            pooled = _dropout(self.make_rng(BY_IMAGE), pooled, mode.dropout)
        return nn.Dense(self.num_classes, kernel_init=self.kernel_init, name="linear")(pooled)


def _dropout(key: jax.Array, x: jax.Array, rate: float) -> jax.Array:
    """Draws by each image's place in the batch, so that the number of lanes changes nothing."""
    keys = jax.vmap(partial(jax.random.fold_in, key))(lanes.own_rows(len(x)))
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, x.shape[1:]))(keys)
    return kept * x / (1 - rate)
