"""A backbone as one plain network, and as a shared trunk with several heads."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, path_aware_map
from jax.typing import DTypeLike

from mdajax.models.layers import Mode, Stage

#: Flax collections: `params` and `batch_stats`.
Variables = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Normalization:
    """Per-channel statistics that standardise images in [0, 1]."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, images: jax.Array, dtype: DTypeLike) -> jax.Array:
        return ((images - jnp.array(self.mean)) / jnp.array(self.std)).astype(dtype)


class _Stages(nn.Module):
    """Stages `start` up to `stop` of a backbone, named by their place in the whole."""

    stages: Sequence[Stage]
    start: int = 0
    stop: int | None = None

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        return _run(self.stages, slice(self.start, self.stop), x, mode)


def stage_names(stages: Sequence[Stage]) -> tuple[str, ...]:
    """What each stage's variables are kept under."""
    return "stem", *(f"block{i}" for i in range(1, len(stages) - 1)), "classifier"


def _run(stages: Sequence[Stage], part: slice, x: jax.Array, mode: Mode) -> jax.Array:
    for name, stage in zip(stage_names(stages)[part], stages[part], strict=True):
        x = stage(name=name)(x, Mode() if name in mode.frozen else mode)
    return x


class Network(nn.Module):
    """A plain classifier: [B, H, W, 3] images in [0, 1] to [B, C] logits."""

    stages: Sequence[Stage]
    normalization: Normalization
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, mode: Mode = Mode()) -> jax.Array:
        return _run(self.stages, slice(None), self.normalization(images, self.dtype), mode)


class MultiHead(nn.Module):
    """One trunk under `num_heads` heads: [B, H, W, 3] images in [0, 1] to [heads, B, C] logits.

    `shared_blocks` counts as the paper does: -1 shares nothing, 0 the stem, 1 a block as well.
    """

    stages: Sequence[Stage]
    normalization: Normalization
    num_heads: int
    shared_blocks: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, mode: Mode = Mode()) -> jax.Array:
        split = self.shared_blocks + 1
        trunk = _Stages(self.stages, stop=split, name="trunk")
        features = trunk(self.normalization(images, self.dtype), mode)
        # Unrolled: under vmap the heads become grouped convolutions, which are far slower.
        heads = [_Stages(self.stages, split, name=f"head{k}") for k in range(self.num_heads)]
        return jnp.stack([head(features, mode) for head in heads])


class Ensemble(MultiHead):
    """All heads as one classifier, whose logits are the log of their mean probabilities."""

    def __call__(self, images: jax.Array, mode: Mode = Mode()) -> jax.Array:
        return jnp.log(jax.nn.softmax(super().__call__(images, mode)).mean(0) + 1e-30)


def plain_network(model: MultiHead, variables: Variables, head: int) -> tuple[Network, Variables]:
    """The trunk and one head as an ordinary network, with its variables."""
    joined = {
        collection: {**parts.get("trunk", {}), **parts.get(f"head{head}", {})}
        for collection, parts in variables.items()
    }
    return Network(model.stages, model.normalization, model.dtype), joined


def with_stages(variables: Mapping[str, Any], plain: Variables) -> Variables:
    """A `MultiHead`'s variables, with those of a plain network put into the trunk and each head."""
    given = flatten_dict(plain)
    return dict(path_aware_map(lambda path, own: given.get((path[0], *path[2:]), own), variables))


def count_parameters(params: Any) -> int:
    """The number of values in a tree of arrays."""
    return sum(leaf.size for leaf in jax.tree.leaves(params))
