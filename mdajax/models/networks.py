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


def run_stages(
    stages: Sequence[Stage], variables: Variables, x: jax.Array, start: int, stop: int | None = None
) -> Any:
    """Some of a plain network's stages, as in evaluation."""
    return _Stages(stages, start, stop).apply(variables, x, Mode())


def with_features(
    model: nn.Module, variables: Variables, images: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The model's output, and the [heads, B, D] inputs of each head's last linear layer.

    A classifier without one has its logits for features.
    """
    inputs: dict[tuple[str, ...], jax.Array] = {}

    def recorded(method: Any, arguments: Any, options: Any, context: Any) -> Any:
        module = context.module
        is_linear = isinstance(module, nn.Dense) and context.method_name == "__call__"
        if is_linear and "classifier" in module.path[:2] and arguments[0].ndim == 2:
            inputs[module.path[: module.path.index("classifier")]] = arguments[0]
        return method(*arguments, **options)

    with nn.intercept_methods(recorded):
        logits = jnp.asarray(model.apply(variables, images))
    heads = jnp.stack([*inputs.values()]) if inputs else logits.reshape(-1, *logits.shape[-2:])
    weights = _test_views(images[:0], model.tta)[1] if inputs else [1.0]  # type: ignore[attr-defined]
    return logits, jnp.stack([_weighted(own, weights) for own in heads]).astype(jnp.float32)


def _test_views(images: jax.Array, tta: str) -> tuple[jax.Array, list[float]]:
    """Test-time augmentation: the views of a batch one after another, and each one's weight."""
    views, weights = [images], [1.0]
    if tta == "shifts":  # By one pixel along the diagonal, each way.
        tall = jnp.concatenate([images[:, :1], images, images[:, -1:]], 1)
        padded = jnp.concatenate([tall[:, :, :1], tall, tall[:, :, -1:]], 2)
        views, weights = [images, padded[:, :-2, :-2], padded[:, 2:, 2:]], [0.5, 0.25, 0.25]
    if tta != "none":
        views, weights = [*views, *(v[:, :, ::-1] for v in views)], [w / 2 for w in weights] * 2
    return jnp.concatenate(views) if len(views) > 1 else images, weights


def _weighted(logits: jax.Array, weights: Sequence[float]) -> jax.Array:
    if len(weights) == 1:
        return logits
    return (
        logits.reshape(len(weights), -1, logits.shape[-1]) * jnp.array(weights)[:, None, None]
    ).sum(0)


class Network(nn.Module):
    """A plain classifier: [B, H, W, 3] images in [0, 1] to [B, C] logits."""

    stages: Sequence[Stage]
    normalization: Normalization
    dtype: DTypeLike = jnp.float32
    tta: str = "none"
    temperature: float = 1.0

    @nn.compact
    def __call__(self, images: jax.Array, mode: Mode = Mode()) -> jax.Array:
        views, weights = _test_views(images, "none" if mode.training else self.tta)
        logits = _run(self.stages, slice(None), self.normalization(views, self.dtype), mode)
        return _weighted(logits, weights) / self.temperature


class MultiHead(nn.Module):
    """One trunk under `num_heads` heads: [B, H, W, 3] images in [0, 1] to [heads, B, C] logits.

    `shared_blocks` counts as the paper does: -1 shares nothing, 0 the stem, 1 a block as well.
    With `start`, it takes the outputs of that many stages in place of images, and with no heads
    it gives the trunk's.
    """

    stages: Sequence[Stage]
    normalization: Normalization
    num_heads: int
    shared_blocks: int
    dtype: DTypeLike = jnp.float32
    tta: str = "none"
    start: int = 0

    @nn.compact
    def __call__(self, images: jax.Array, mode: Mode = Mode()) -> jax.Array:
        split = self.shared_blocks + 1
        trunk = _Stages(self.stages, self.start, split, name="trunk")
        views, weights = _test_views(images, "none" if mode.training else self.tta)
        inputs = views.astype(self.dtype) if self.start else self.normalization(views, self.dtype)
        features = trunk(inputs, mode)
        if not self.num_heads:
            return features
        heads = [_Stages(self.stages, split, name=f"head{k}") for k in range(self.num_heads)]
        return jnp.stack([_weighted(head(features, mode), weights) for head in heads])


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
    return Network(model.stages, model.normalization, model.dtype, model.tta), joined


def with_stages(variables: Mapping[str, Any], plain: Variables) -> Variables:
    """A `MultiHead`'s variables, with those of a plain network put into the trunk and each head."""
    given = flatten_dict(plain)
    return dict(path_aware_map(lambda path, own: given.get((path[0], *path[2:]), own), variables))


def count_parameters(params: Any) -> int:
    """The number of values in a tree of arrays."""
    return sum(leaf.size for leaf in jax.tree.leaves(params))
