"""The two steps, as pure per-device functions: one trains the network, one adapts an augmenter."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mdajax.augment.protocol import Labelled, Metrics
from mdajax.losses import view_fit
from mdajax.models.networks import Variables, apply_to_views
from mdajax.training import devices
from mdajax.training.state import Recipe, TrainState, learner, seed_keys


class Batch(NamedTuple):
    """A pool of uint8 images with class indices, and the [B, N] rows of it that each view takes.

    The pool may be a whole data set that stays on the device, so that only `rows` travels.
    """

    images: jax.Array
    labels: jax.Array
    rows: jax.Array


def train_step(recipe: Recipe, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
    """Draws one view for each augmenter and trains every head on all of them."""
    view_key, model_key, _ = _step_keys(state)
    images, labels = draw_views(recipe, state, batch, view_key)
    labels = optax.smooth_labels(labels, recipe.label_smoothing)
    totals = _accumulate(recipe, state, images, labels, model_key)
    gradients, stat_changes, losses, fit = devices.mean(totals)
    trained = recipe.trained(state.params)
    updates, optimizer = recipe.optimizer.update(gradients, state.optimizer, trained)
    state = state._replace(
        step=state.step + 1,
        params=_merged(state.params, optax.apply_updates(trained, updates)),
        batch_stats=optax.apply_updates(state.batch_stats, stat_changes),
        optimizer=optimizer,
        beta=recipe.beta.update(fit, state.beta),
    )
    followed = tuple(
        augmenter.follow(state.augmenters[k], learner(recipe, state, k, model_key))
        for k, augmenter in enumerate(recipe.augmenters)
    )
    state = state._replace(augmenters=followed, average=_averaged(recipe, state))
    return state, {"loss": losses.sum(), "head_losses": losses, "fit": fit, "beta": state.beta.beta}


def draw_views(recipe: Recipe, state: TrainState, batch: Batch, key: jax.Array) -> Labelled:
    """[N, B, H, W, 3] images and their [N, B, C] labels."""
    views = [
        augmenter.apply(state.augmenters[k], jax.random.fold_in(key, k), *_source(recipe, batch, k))
        for k, augmenter in enumerate(recipe.augmenters)
    ]
    images, labels = map(jnp.stack, zip(*views, strict=True))
    return images, labels


def _accumulate(
    recipe: Recipe, state: TrainState, images: jax.Array, labels: jax.Array, key: jax.Array
) -> tuple[Any, Any, jax.Array, jax.Array]:
    """Gradients, changes in batch statistics, and each head's loss and fit, over micro-batches."""

    def objective(params: Any, images: jax.Array, labels: jax.Array, key: jax.Array) -> Any:
        variables = {**state.variables, "params": _merged(state.params, params)}
        logits, stats = apply_to_views(
            recipe.model, variables, images, key, recipe.mode, recipe.pool_views
        )
        losses = recipe.loss(logits, labels, state.beta.beta)
        return losses.sum(0).mean(), (stats, losses.mean(1), view_fit(logits, labels).mean(1))

    def add(totals: Any, part: tuple[jax.Array, ...]) -> tuple[Any, None]:
        gradients, others = jax.grad(objective, has_aux=True)(trained, *part)
        return optax.tree.add_scale(totals, 1 / count, (gradients, *others)), None

    def in_parts(views: jax.Array) -> jax.Array:
        return views.reshape(len(views), count, -1, *views.shape[2:]).swapaxes(0, 1)

    count, per_head = recipe.micro_batches, state.beta.beta
    trained = recipe.trained(state.params)
    zeros = optax.tree.zeros_like((trained, state.batch_stats, per_head, per_head))
    parts = in_parts(images), in_parts(labels), jax.random.split(key, count)
    if count == 1:  # XLA optimises the inside of a loop less well, even of one round.
        return add(zeros, tuple(part[0] for part in parts))[0]
    return jax.lax.scan(add, zeros, parts)[0]


def adapt_step(
    recipe: Recipe, view: int, state: TrainState, batch: Batch
) -> tuple[TrainState, Metrics]:
    """Updates the learned augmenter of one view against that view's head, and nothing else."""
    *_, key = _step_keys(state)
    update_key, model_key = jax.random.split(jax.random.fold_in(key, view))
    augmenters = list(state.augmenters)
    augmenters[view], metrics = recipe.augmenters[view].update(
        augmenters[view],
        update_key,
        *_source(recipe, batch, view),
        learner(recipe, state, view, model_key),
    )
    named = {f"view{view}/{name}": value for name, value in metrics.items()}
    return state._replace(augmenters=tuple(augmenters)), devices.mean(named)


def _averaged(recipe: Recipe, state: TrainState) -> Variables | None:
    if state.average is None:
        return None
    # The warm-up keeps a short run's average from being mostly its random start.
    decay = jnp.minimum(recipe.average_decay, state.step / (state.step + 9))
    return jax.tree.map(
        lambda old, new: old + (1 - decay) * (new - old), state.average, state.variables
    )


def _merged(params: Any, trained: Any) -> Any:
    return {part: stages | trained[part] for part, stages in params.items()}


def _step_keys(state: TrainState) -> jax.Array:
    *_, key = seed_keys(state.seed)
    return jax.random.split(devices.own_key(jax.random.fold_in(key, state.step)), 3)


def _source(recipe: Recipe, batch: Batch, view: int) -> Labelled:
    rows = batch.rows[:, view]
    images = batch.images[rows].astype(jnp.float32) / 255
    return images, jax.nn.one_hot(batch.labels[rows], recipe.num_classes)
