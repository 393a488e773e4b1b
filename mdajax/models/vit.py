"""Vision transformers (Dosovitskiy et al. 2021), DINOv2's among them (Oquab et al. 2023)."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from mdajax.models.layers import Mlp, Mode, Patches, Stage, dropped_out, layer_norm

_SMALL = nn.initializers.normal(0.02)


class Tokens(nn.Module):
    """The class token, any registers (Darcet et al. 2024), and a token for each patch.

    Positions are learned on a square `grid`, and resized to the picture's.
    """

    width: int
    patch: int
    grid: int
    registers: int
    class_position: bool

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        x = Patches(self.width, self.patch, name="patches")(x)
        count = self.class_position + self.grid**2
        positions = self.param("positions", _SMALL, (1, count, self.width))
        prefix = self.param("class_token", _SMALL, (1, 1, self.width))
        if self.class_position:
            prefix, positions = prefix + positions[:, :1], positions[:, 1:]
        if self.registers:
            registers = self.param("registers", _SMALL, (1, self.registers, self.width))
            prefix = jnp.concatenate([prefix, registers], 1)
        down, across = (_bicubic(self.grid, side) for side in x.shape[1:3])
        rows = (down @ positions.reshape(self.grid, -1)).reshape(len(down), self.grid, -1)
        x += jnp.einsum("wg,hgd->hwd", across, rows).astype(x.dtype)
        prefix = jnp.broadcast_to(prefix.astype(x.dtype), (x.shape[0], *prefix.shape[1:]))
        return jnp.concatenate([prefix, x.reshape(x.shape[0], -1, self.width)], 1)


def _bicubic(before: int, after: int) -> np.ndarray:
    """The [after, before] weights of antialiased bicubic resizing, which is timm's."""
    identity = Image.fromarray(np.eye(before, dtype=np.float32))
    return np.asarray(identity.resize((before, after), Image.Resampling.BICUBIC))


class Attention(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        batch, tokens, width = x.shape
        qkv = nn.Dense(3 * width, dtype=x.dtype, name="qkv")(x)
        q, k, v = jnp.unstack(
            qkv.reshape(batch, tokens, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        )
        scores = jnp.einsum("bhqd,bhkd->bhqk", q * q.shape[-1] ** -0.5, k)
        weights = nn.softmax(scores.astype(jnp.float32)).astype(x.dtype)
        mixed = jnp.einsum("bhqk,bhkd->bhqd", weights, v).transpose(0, 2, 1, 3)
        return nn.Dense(width, dtype=x.dtype, name="proj")(mixed.reshape(x.shape))


class Transformer(nn.Module):
    """One pre-norm block. With `layer_scale`, each branch has a learned gain for each channel."""

    heads: int
    hidden: int
    layer_scale: bool

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        branches = Attention(self.heads, name="attn"), Mlp(self.hidden, name="mlp")
        for i, branch in enumerate(branches, 1):
            y = branch(layer_norm(x, f"norm{i}"))
            if self.layer_scale:
                gain = self.param(f"gain{i}", nn.initializers.constant(1e-5), x.shape[-1:])
                y *= gain.astype(x.dtype)
            x += y
        return x


class TokenClassifier(nn.Module):
    """A linear layer on the class token, beside the mean of the patches' tokens."""

    num_classes: int
    registers: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        x = layer_norm(x.astype(jnp.float32), "norm")
        pooled = jnp.concatenate([x[:, 0], x[:, 1 + self.registers :].mean(1)], -1)
        linear = nn.Dense(self.num_classes, kernel_init=_SMALL, name="linear")
        return linear(dropped_out(self, pooled, mode))


def vit(
    num_classes: int,
    *,
    depth: int,
    width: int,
    heads: int,
    hidden: int,
    patch: int,
    grid: int,
    registers: int,
    class_position: bool,
    layer_scale: bool,
) -> tuple[Stage, ...]:
    """Each transformer block is a stage."""
    return (
        partial(Tokens, width, patch, grid, registers, class_position),
        *[partial(Transformer, heads, hidden, layer_scale)] * depth,
        partial(TokenClassifier, num_classes, registers),
    )
