"""The two steps, as pure functions: one trains the network, and one adapts an augmenter.

Every device runs them on the same state and batch, and draws the same views.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mdajax.augment.protocol import Labelled, Metrics
from mdajax.errors import UserError
from mdajax.losses import view_fit
from mdajax.models.networks import Variables
from mdajax.registry import with_known
from mdajax.training.forward import forward, target
from mdajax.training.recipe import Recipe
from mdajax.training.state import TrainState, seed_keys


class Batch(NamedTuple):
    """A pool of uint8 images with class indices, and the [B, N] rows of it that each view takes.

    The pool may be a whole data set that stays on the device, so that only `rows` travels.
    `flips` says which of those rows to mirror, if the data order decides that.
    """

    images: Any
    labels: Any
    rows: Any
    flips: Any = None


class Views(NamedTuple):
    """A step's [N, B, ...] inputs, already augmented, and their [N, B, C] labels."""

    inputs: Any
    labels: Any


class _Pass(NamedTuple):
    """What a forward and backward pass finds. All of it can be averaged over micro-batches."""

    gradients: Any
    beta_gradient: jax.Array
    stat_changes: Any
    head_losses: jax.Array
    fit: jax.Array
    metrics: Metrics


def train_step(
    recipe: Recipe, state: TrainState, batch: Batch | Views
) -> tuple[TrainState, Metrics]:
    """Draws one view for each augmenter and trains every head on all of them."""
    _, model_key, _ = _step_keys(state)
    views, labels = batch if isinstance(batch, Views) else step_views(recipe, state, batch)
    labels = optax.smooth_labels(labels, recipe.label_smoothing)
    found = _in_micro_batches(recipe, state, views, labels, model_key)

    trained, gradients = recipe.trained(state.params), recipe.shards.mean(found.gradients)
    updates, optimizer = recipe.optimizer.update(gradients, state.optimizer, trained)
    update_beta = with_known(recipe.beta.update, gradient=found.beta_gradient)
    beta, beta_metrics = with_metrics(update_beta(found.fit, state.beta))
    new = state._replace(
        step=state.step + 1,
        params=_merged(state.params, optax.apply_updates(trained, updates)),
        batch_stats=optax.apply_updates(state.batch_stats, found.stat_changes),
        optimizer=optimizer,
        beta=beta,
    )
    new = new._replace(augmenters=_followed(recipe, new, model_key), average=_averaged(recipe, new))

    losses = {"loss": found.head_losses.sum(), "head_losses": found.head_losses}
    ours = {**losses, "fit": found.fit, "beta": beta.beta}
    ours |= {"learning_rate": recipe.learning_rate(state.step)} if recipe.learning_rate else {}
    return new, _joined(ours, found.metrics, beta_metrics, *_optimizer_metrics(optimizer))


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
        target(recipe, state.variables, state.step, view, model_key),
    )
    named = {f"view{view}/{name}": value for name, value in metrics.items()}
    return state._replace(augmenters=tuple(augmenters)), recipe.shards.mean(named)


def step_views(recipe: Recipe, state: TrainState, batch: Batch) -> Labelled:
    """The views that the state's step trains on."""
    return draw_views(recipe, state, batch, _step_keys(state)[0])


def draw_views(recipe: Recipe, state: TrainState, batch: Batch, key: jax.Array) -> Labelled:
    """[N, B, H, W, 3] images and their [N, B, C] labels."""
    views = [
        augmenter.apply(state.augmenters[k], jax.random.fold_in(key, k), *_source(recipe, batch, k))
        for k, augmenter in enumerate(recipe.augmenters)
    ]
    images, labels = map(jnp.stack, zip(*views, strict=True))
    return images, labels


def _pass(
    recipe: Recipe, state: TrainState, views: jax.Array, labels: jax.Array, key: jax.Array
) -> _Pass:
    def objective(params: Any, beta: jax.Array) -> Any:
        variables = {**state.variables, "params": _merged(state.params, params)}
        logits, changes = forward(recipe, recipe.model, variables, views, key)
        losses, metrics = with_metrics(recipe.loss(logits, labels, beta))
        fit = view_fit(logits, labels).mean(1)
        return losses.sum(0).mean(), (changes, losses.mean(1), fit, metrics)

    differentiate = jax.grad(objective, argnums=(0, 1), has_aux=True)
    gradients, others = differentiate(recipe.trained(state.params), state.beta.beta)
    return _Pass(*gradients, *others)


def _in_micro_batches(
    recipe: Recipe, state: TrainState, views: jax.Array, labels: jax.Array, key: jax.Array
) -> _Pass:
    if (count := recipe.micro_batches) == 1:
        return _pass(recipe, state, views, labels, key)

    def in_parts(x: jax.Array) -> jax.Array:
        return x.reshape(len(x), count, -1, *x.shape[2:]).swapaxes(0, 1)

    def add(total: _Pass, part: tuple[jax.Array, ...]) -> tuple[_Pass, None]:
        return optax.tree.add_scale(total, 1 / count, _pass(recipe, state, *part)), None

    parts = in_parts(views), in_parts(labels), jax.random.split(key, count)
    shapes = jax.eval_shape(lambda: _pass(recipe, state, *(x[0] for x in parts)))
    return jax.lax.scan(add, optax.tree.zeros_like(shapes), parts)[0]


def _followed(recipe: Recipe, state: TrainState, key: jax.Array) -> tuple[Any, ...]:
    return tuple(
        augmenter.follow(state.augmenters[k], target(recipe, state.variables, state.step, k, key))
        for k, augmenter in enumerate(recipe.augmenters)
    )


def _averaged(recipe: Recipe, state: TrainState) -> Variables | None:
    # The warm-up keeps a short run's average from being mostly its random start.
    decay = jnp.minimum(recipe.average_decay, state.step / (state.step + 9))
    return state.average and optax.incremental_update(state.variables, state.average, 1 - decay)  # type: ignore[return-value]


def with_metrics(output: Any) -> tuple[Any, Metrics]:
    """A loss or a beta rule may return `value, metrics` in place of its value."""
    value, metrics = output if type(output) is tuple else (output, {})
    return value, {name: jnp.asarray(x, jnp.float32) for name, x in metrics.items()}


def _optimizer_metrics(state: optax.OptState) -> list[Metrics]:
    return [metrics for _, metrics in optax.tree.get_all_with_path(state, "metrics")]


def _joined(*groups: Any) -> Metrics:
    names = ["step", "steps_left", "head_accuracies", *(name for group in groups for name in group)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"Two parts log a metric named {twice[0]!r}. Rename yours.")
    return {name: jnp.asarray(value) for group in groups for name, value in group.items()}


def _merged(params: Any, trained: Any) -> Any:
    return {part: stages | trained[part] for part, stages in params.items()}


def _step_keys(state: TrainState) -> jax.Array:
    *_, key = seed_keys(state.seed)
    # Folding in 0 keeps the draws of a run that began under release 0.3.0.
    return jax.random.split(jax.random.fold_in(jax.random.fold_in(key, state.step), 0), 3)


def _source(recipe: Recipe, batch: Batch, view: int) -> Labelled:
    rows = batch.rows[:, view]
    images = batch.images[rows].astype(jnp.float32) / 255
    if batch.flips is not None:
        images = jnp.where(batch.flips[:, view, None, None, None], images[:, :, ::-1], images)
    return images, jax.nn.one_hot(batch.labels[rows], recipe.num_classes)
