"""A network for few-epoch training, after Page (2019) and Jordan (2024, arXiv:2404.00498).

Its stem whitens patches, its convolutions start as the identity, and it pools early.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mdajax.models.layers import BatchNorm, Conv, Mode, Stage, dropped_out

_PATCH, _EPSILON, _LOGIT_SCALE = 2, 5e-4, 1 / 9


class Whitening(nn.Module):
    """Each 2x2 patch in uncorrelated coordinates, and their negatives, so that ReLU loses none."""

    overlapping: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        values = 3 * _PATCH**2
        # Measured on the data and never trained, as running statistics are.
        basis = self.variable("batch_stats", "basis", jnp.eye, values).value
        bias = self.param("bias", nn.initializers.zeros, (2 * values,), jnp.float32)
        shifts = slice(-1), slice(1, None)
        corners = [x[:, i, j] for i in shifts for j in shifts] if self.overlapping else _corners(x)
        y = jnp.concatenate(corners, -1) @ jnp.hstack([basis, -basis]).astype(x.dtype)
        return nn.relu(y + bias.astype(x.dtype))


def whitening_variables(images: np.ndarray) -> dict[str, Any]:
    """The stem's basis, from standardised [M, H, W, 3] images."""
    height, width = (side - side % _PATCH for side in images.shape[1:3])
    corners = [images[:, y:height:_PATCH, x:width:_PATCH] for y in (0, 1) for x in (0, 1)]
    patches = np.concatenate(corners, -1).reshape(-1, 3 * _PATCH**2).astype(np.float64)
    variances, directions = np.linalg.eigh(patches.T @ patches / max(1, len(patches)))
    # An eigenvector's sign is arbitrary, and must not depend on the machine.
    directions *= np.sign(np.sqrt(np.arange(1, len(directions) + 1)) @ directions)
    basis = directions / np.sqrt(variances.clip(0) + _EPSILON) * (variances > 1e-9)
    return {"batch_stats": {"stem": {"basis": basis.astype(np.float32)}}}


class Group(nn.Module):
    """Two convolutions, with 2x2 max pooling after the first."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        x = Conv(self.features, identity=True, name="conv1")(x, mode)
        x = reduce(jnp.maximum, _corners(x))
        x = nn.relu(BatchNorm(momentum=0.6, name="norm1")(x, mode))
        x = Conv(self.features, identity=True, name="conv2")(x, mode)
        return nn.relu(BatchNorm(momentum=0.6, name="norm2")(x, mode))


class MaxClassifier(nn.Module):
    """Global max pooling and a linear layer, whose logits start small."""

    num_classes: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        pooled = dropped_out(self, x.max((1, 2)).astype(jnp.float32), mode)
        return _LOGIT_SCALE * nn.Dense(self.num_classes, use_bias=False, name="linear")(pooled)


def _corners(x: jax.Array) -> list[jax.Array]:
    """The four pixels of each 2x2 patch. An odd last row or column is repeated."""
    for axis in 1, 2:
        if x.shape[axis] % 2:
            x = jnp.concatenate([x, jax.lax.slice_in_dim(x, -1, None, axis=axis)], axis)
    cells = x.reshape(x.shape[0], x.shape[1] // 2, 2, x.shape[2] // 2, 2, x.shape[3])
    return [pixel for row in jnp.unstack(cells, axis=2) for pixel in jnp.unstack(row, axis=3)]


def fastnet(
    num_classes: int, *, widths: Sequence[int], overlapping: bool = False
) -> tuple[Stage, ...]:
    """One group for each width. `overlapping` patches keep the size, at four times the work."""
    groups = [partial(Group, width) for width in widths]
    return partial(Whitening, overlapping), *groups, partial(MaxClassifier, num_classes)
