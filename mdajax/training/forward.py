"""A training pass: the network is mapped over the views, and each device takes a shard of them."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from mdajax.augment.protocol import Target
from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.models.layers import Mode
from mdajax.models.networks import MultiHead, Network, Variables, plain_network
from mdajax.training.mapped_heads import map_heads
from mdajax.training.recipe import Recipe

VIEWS = "mdajax_views"


def forward(
    recipe: Recipe,
    model: Network | MultiHead,
    variables: Variables,
    views: jax.Array,
    key: jax.Array,
) -> tuple[jax.Array, Any]:
    """From [N, B, H, W, 3] views: [..., N, B, C] logits, and the change in running statistics."""
    shards, shape = recipe.shards, views.shape[:2]
    if recipe.pool_views and not recipe.can_split:  # Its layers pool only what is in their batch.
        views = views.reshape(1, -1, *views.shape[2:])
    axes = (*shards.axes, VIEWS) if recipe.pool_views else shards.axes
    _, mask = shards.rows(views.shape[1])

    shard, keys = shards.take(views, 1), shards.take(jax.random.split(key, views.shape[:2]), 1)

    def of_views(model: Any, variables: Variables, inputs: jax.Array) -> tuple[Any, Any]:
        def of_view(inputs: jax.Array, keys: jax.Array) -> tuple[Any, Any]:
            mode = Mode(True, axes, recipe.dropout, recipe.frozen, mask, keys)
            rngs = {} if recipe.can_split else {"params": jax.random.fold_in(keys[0], 1)}
            outputs, new = model.apply(variables, inputs, mode, rngs=rngs, mutable="batch_stats")
            stats = new.get("batch_stats", {}), variables.get("batch_stats", {})
            return outputs, jax.tree.map(jnp.subtract, *stats)

        run = partial(jax.vmap(of_view, axis_name=VIEWS), inputs, keys)
        return with_fast_convolutions(run, training=True, bfloat16=recipe.bfloat16)

    if recipe.map_heads and isinstance(model, MultiHead):
        logits, changes = map_heads(of_views, model, variables, shard)
    else:
        logits, changes = of_views(model, variables, shard)
    logits = shards.gather(jnp.moveaxis(logits, 0, -3), views.shape[1], logits.ndim - 2)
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
