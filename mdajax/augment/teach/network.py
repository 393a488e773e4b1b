"""The augmenter: a colour network, then a geometric one. It starts as the identity."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mdajax.augment.teach.transforms import MAX_CHANGE, recolour, relaxed_gates, warp_bilinear
from mdajax.shards import Shards, moments

_NOISE_SIZE, _PIXEL_WIDTH, _IMAGE_WIDTH = 128, 128, 512
_GAIN_RANGE, _WARP_RANGE = 0.8, 2 * MAX_CHANGE
_SLOPE, _DROPOUT = 0.2, 0.8
# The author's constants. The colour term's weight is calibrated to them, so all data uses them.
_MEAN, _STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)

_HE = nn.initializers.variance_scaling(2 / (1 + _SLOPE**2), "fan_out", "normal")


def _product(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """`x @ kernel`, image by image: in one product, a CPU would transpose all the pixels."""
    if x.ndim == 2:
        return x @ kernel
    pixels, kernels = (
        x.reshape(len(x), -1, len(kernel)),
        jnp.broadcast_to(kernel, (len(x), *kernel.shape)),
    )
    return (pixels @ kernels).reshape(*x.shape[:-1], -1)


_dense = partial(nn.Dense, use_bias=False, dot_general=_product)
_hidden = partial(_dense, kernel_init=_HE)
_output = partial(_dense, kernel_init=nn.initializers.zeros, name="output")


def standardise(images: jax.Array) -> jax.Array:
    """Images in the units of the colour network's input and of the colour term."""
    return (images - jnp.array(_MEAN)) / jnp.array(_STD)


class _Norm(nn.Module):
    """BatchNorm without running statistics, also over the mapped `axes`."""

    @nn.compact
    def __call__(self, x: jax.Array, axes: tuple[str, ...], mask: jax.Array | None) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:], jnp.float32)
        mean, variance = moments(x, axes, mask)
        gain = scale * jax.lax.rsqrt(variance + 1e-5)
        return x * gain + (bias - mean * gain)


class _Branch(nn.Module):
    """From a first layer's output: two rounds of BatchNorm, leaky ReLU, dropout and a layer."""

    outputs: int

    @nn.compact
    def __call__(
        self, x: jax.Array, axes: tuple[str, ...] = (), mask: jax.Array | None = None
    ) -> jax.Array:
        positions = tuple(range(1, x.ndim - 1))
        for i, layer in enumerate([_hidden(x.shape[-1], name="hidden"), _output(self.outputs)]):
            x = _Norm(name=f"norm{i + 1}")(x, axes, mask)
            x = nn.Dropout(_DROPOUT, positions, deterministic=False)(nn.leaky_relu(x, _SLOPE))
            x = layer(x)
        return x


def _gates(stage: nn.Module, labels: jax.Array) -> jax.Array:
    logits = stage.param("gate_logits", nn.initializers.zeros, labels.shape[-1:], jnp.float32)
    return relaxed_gates(stage.make_rng("gates"), labels @ logits)[:, None, None]


class ColourNetwork(nn.Module):
    """Each pixel's gain and offset, from its colour, the label and the noise.

    The `shards` each take some of every image's rows.
    """

    shards: Shards

    @nn.compact
    def __call__(
        self, images: jax.Array, labels: jax.Array, context: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        shards, height = self.shards, images.shape[1]
        pixels = _hidden(_PIXEL_WIDTH, name="pixel_input")(standardise(shards.take(images, 1)))
        pixels += _hidden(_PIXEL_WIDTH, name="label_input")(labels)[:, None, None]
        mask = None if (real := shards.rows(height)[1]) is None else real[:, None, None]
        by_pixel = shards.gather(_Branch(6, name="pixel")(pixels, shards.axes, mask), height, 1)
        by_image = _Branch(2, name="image")(_hidden(_IMAGE_WIDTH, name="input")(context))
        change = nn.sigmoid(by_pixel + by_image.repeat(3, -1)[:, None, None]) - 0.5
        change *= _gates(self, labels)[..., None]
        return 1 + _GAIN_RANGE * change[..., :3], change[..., 3:]


class GeometricNetwork(nn.Module):
    """Each image's warp matrix less the identity, from the label and the noise alone."""

    @nn.compact
    def __call__(self, labels: jax.Array, context: jax.Array) -> jax.Array:
        entries = _Branch(6, name="image")(_hidden(_IMAGE_WIDTH, name="input")(context))
        return _gates(self, labels) * _WARP_RANGE * (nn.sigmoid(entries).reshape(-1, 2, 3) - 0.5)


class AugmenterNetwork(nn.Module):
    """Takes [B, H, W, 3] images and [B, C] labels; returns them augmented, and only recoloured.

    Every call needs a key as `rngs`, and normalises over the batch that it is given.
    """

    shards: Shards = Shards()

    @nn.compact
    def __call__(self, images: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
        noise = jax.random.normal(self.make_rng("noise"), (len(images), _NOISE_SIZE))
        context = jnp.concatenate([labels, noise], axis=-1)
        recoloured = recolour(
            images, *ColourNetwork(self.shards, name="colour")(images, labels, context)
        )
        changes = GeometricNetwork(name="geometry")(labels, context)
        return warp_bilinear(recoloured, changes), recoloured


def transform(
    params: Any, key: jax.Array, images: jax.Array, labels: jax.Array, shards: Shards = Shards()
) -> Any:
    """`AugmenterNetwork` as a plain function of its parameters."""
    return AugmenterNetwork(shards).apply({"params": params}, images, labels, rngs=key)
