"""The layers that backbones are made of. Each computes in its input's precision."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mdajax.shards import moments

_EPSILON = 1e-5
_UNIFORM_FAN_IN = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


@dataclasses.dataclass(frozen=True)
class Mode:
    """The kind of pass.

    Attributes:
        training: use and update batch statistics.
        pooled_axes: the mapped axes that batch statistics are pooled over.
        dropout: the rate before the classifier's linear layer.
        frozen: the names of the stages that run as in evaluation all the same.
        mask: [B], false for the rows that only pad a device's shard of the batch.
        keys: [B] random keys, one for each image.
    """

    training: bool = False
    pooled_axes: tuple[str, ...] = ()
    dropout: float = 0.0
    frozen: tuple[str, ...] = ()
    mask: jax.Array | None = None
    keys: jax.Array | None = None


#: Builds a module that is called as `module(x, mode)`, given its `name`.
Stage = Callable[..., nn.Module]


class Conv(nn.Module):
    """A convolution without bias, padded as PyTorch pads it.

    With `identity`, its first filters start by passing their input through.
    """

    features: int
    size: int = 3
    stride: int = 1
    groups: int = 1
    identity: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        shape = self.size, self.size, x.shape[-1] // self.groups, self.features
        return jax.lax.conv_general_dilated(
            x,
            self.param("kernel", _identity if self.identity else _he_fan_out, shape).astype(
                x.dtype
            ),
            window_strides=(self.stride,) * 2,
            padding=[(self.size // 2,) * 2] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=self.groups,
        )


def _identity(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    size, _, inputs, outputs = shape
    passing = np.zeros(shape, np.float32)
    passing[size // 2, size // 2] = np.eye(inputs, outputs)
    return jnp.where(np.arange(outputs) < inputs, passing, _he_fan_out(key, shape))


def _he_fan_out(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    # Few sizes are drawn, as compiling the draw for each shape would take seconds in all.
    drawn = next(size for size in (4**n for n in range(9, 32)) if size >= math.prod(shape))
    return _as_kernel(jax.random.normal(key, (drawn,), jnp.float32), shape)


@partial(jax.jit, static_argnums=1)
def _as_kernel(normal: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    fan_out = math.prod(shape) // shape[-2]
    return normal[: math.prod(shape)].reshape(shape) * math.sqrt(2 / fan_out)


class BatchNorm(nn.Module):
    """BatchNorm in float32, whose statistics follow the mode's axes and mask."""

    initial_scale: float = 1.0
    momentum: float = 0.9

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        shape = x.shape[-1:]
        scale = self.param(
            "scale", nn.initializers.constant(self.initial_scale), shape, jnp.float32
        )
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        mean, var = running_mean.value, running_var.value
        if mode.training:
            mask = None if mode.mask is None else jnp.expand_dims(mode.mask, range(1, x.ndim))
            mean, var = moments(x, mode.pooled_axes, mask)
            running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
            running_var.value += (1 - self.momentum) * (var - running_var.value)
        gain = scale * jax.lax.rsqrt(var + _EPSILON)
        return scale_and_shift(x, gain, bias - mean * gain)


@jax.jit
def scale_and_shift(x: jax.Array, gain: jax.Array, offset: jax.Array) -> jax.Array:
    return (x * gain + offset).astype(x.dtype)


def layer_norm(x: jax.Array, name: str) -> jax.Array:
    return nn.LayerNorm(1e-6, x.dtype, use_fast_variance=False, name=name)(x)


class Patches(nn.Module):
    """A linear map of each square patch. Rows and columns past the last whole one are left out."""

    features: int
    size: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, size, channels = x.shape[0], self.size, x.shape[-1]
        shape = size, size, channels, self.features
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape).astype(x.dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        rows, columns = x.shape[1] // size, x.shape[2] // size
        cells = x[:, : rows * size, : columns * size].reshape(
            batch, rows, size, columns, size * channels
        )
        patches = cells.transpose(0, 1, 3, 2, 4).reshape(batch, rows, columns, math.prod(shape[:3]))
        return patches @ kernel.reshape(-1, self.features) + bias


class Mlp(nn.Module):
    """Two linear layers around an exact GELU, and any `norm` after that."""

    hidden: int
    norm: Callable[[], nn.Module] | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = nn.Dense(self.hidden, dtype=x.dtype, name="fc1")(x)
        y *= 0.5 + 0.5 * jax.lax.erf(y * 0.5**0.5)
        return nn.Dense(x.shape[-1], dtype=x.dtype, name="fc2")(self.norm()(y) if self.norm else y)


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
        pooled = dropped_out(self, x.mean((1, 2), dtype=jnp.float32), mode)
        return nn.Dense(self.num_classes, kernel_init=self.kernel_init, name="linear")(pooled)


def dropped_out(module: nn.Module, x: jax.Array, mode: Mode) -> jax.Array:
    """Dropout at the mode's rate, drawn from each image's own key."""
    if not mode.dropout:
        return x
    keys = jax.random.split(module.make_rng(), len(x)) if mode.keys is None else mode.keys
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - mode.dropout, x.shape[1:]))(keys)
    return kept * x / (1 - mode.dropout)
