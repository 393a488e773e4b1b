"""ConvNeXt (Liu et al. 2022), and its second version (Woo et al. 2023)."""

from collections.abc import Sequence
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from mdajax.models.layers import Block, Mlp, Mode, Patches, Stage, dropped_out, layer_norm


class Stem(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        return layer_norm(Patches(self.features, 4, name="patches")(x), "norm")


class ResponseNorm(nn.Module):
    """Lets channels compete, by their strength over the whole picture."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.zeros, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        strength = jnp.sqrt(jnp.square(x.astype(jnp.float32)).sum((1, 2), keepdims=True) + 1e-12)
        share = strength / (strength.mean(-1, keepdims=True) + 1e-6)
        return (x * (1 + scale * share) + bias).astype(x.dtype)


class Unit(nn.Module):
    """A depthwise convolution and an MLP, after halving the map if its width changes."""

    features: int
    version: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        if x.shape[-1] != self.features:
            x = Patches(self.features, 2, name="halve")(layer_norm(x, "halve_norm"))
        depthwise = partial(nn.Conv, padding=3, feature_group_count=self.features, dtype=x.dtype)
        y = layer_norm(depthwise(self.features, (7, 7), name="conv_dw")(x), "norm")
        if self.version == 2:
            return x + Mlp(4 * self.features, partial(ResponseNorm, name="norm"), name="mlp")(y)
        gain = self.param("gain", nn.initializers.constant(1e-6), (self.features,))
        return x + gain.astype(x.dtype) * Mlp(4 * self.features, name="mlp")(y)


class NormClassifier(nn.Module):
    """Global average pooling, LayerNorm and a linear layer."""

    num_classes: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        pooled = layer_norm(x.mean((1, 2), dtype=jnp.float32), "norm")
        return nn.Dense(self.num_classes, name="linear")(dropped_out(self, pooled, mode))


def convnext(
    num_classes: int, *, depths: Sequence[int], widths: Sequence[int], version: int
) -> tuple[Stage, ...]:
    """One block for each width."""
    blocks = [
        partial(Block, (partial(Unit, width, version),) * depth)
        for depth, width in zip(depths, widths, strict=True)
    ]
    return partial(Stem, widths[0]), *blocks, partial(NormClassifier, num_classes)
