"""A training pass: the network is mapped over the views, and each device takes a shard of them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from mdajax.augment.protocol import Target
from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.models.layers import Mode
from mdajax.models.networks import MultiHead, Network, plain_network
from mdajax.training.recipe import Recipe

VIEWS = "mdajax_views"


def forward(
    recipe: Recipe,
    model: Network | MultiHead,
    variables: Mapping[str, Any],
    views: jax.Array,
    key: jax.Array,
) -> tuple[jax.Array, Any]:
    """From [N, B, H, W, 3] views: [..., N, B, C] logits, and the change in running statistics."""
    shards, shape = recipe.shards, views.shape[:2]
    if recipe.pool_views and not recipe.can_split:  # Its layers pool only what is in their batch.
        views = views.reshape(1, -1, *views.shape[2:])
    axes = (*shards.axes, VIEWS) if recipe.pool_views else shards.axes
    _, mask = shards.rows(views.shape[1])

    def of_view(images: jax.Array, keys: jax.Array) -> tuple[Any, Any]:
        mode = Mode(True, axes, recipe.dropout, recipe.frozen, mask, keys)
        rngs = {} if recipe.can_split else {"params": jax.random.fold_in(keys[0], 1)}
        logits, new = model.apply(variables, images, mode, rngs=rngs, mutable="batch_stats")
        stats = new.get("batch_stats", {}), variables.get("batch_stats", {})
        return logits, jax.tree.map(jnp.subtract, *stats)

    shard = shards.take(views, 1), shards.take(jax.random.split(key, views.shape[:2]), 1)
    of_views = jax.vmap(of_view, out_axes=(-3, 0), axis_name=VIEWS)
    logits, changes = with_fast_convolutions(lambda: of_views(*shard), training=True, bfloat16=recipe.bfloat16)
    logits = shards.gather(logits, views.shape[1], logits.ndim - 2)
    changes = jax.tree.map(lambda by_view: by_view.mean(0), changes)
    return logits.reshape(*logits.shape[:-3], *shape, -1), changes


def target(
    recipe: Recipe, variables: dict[str, Any], step: jax.Array, view: int, key: jax.Array
) -> Target:
    """The trunk and head of one view, as that view's augmenter sees them."""
    network, own = plain_network(recipe.model, variables, view)

    def logits(params: Any, images: jax.Array) -> jax.Array:
        return forward(recipe, network, {**own, "params": params}, images[None], key)[0][0]

    return Target(own["params"], logits, step, recipe.shards.mean)
