"""Keeping what a frozen trunk gives for a few views of each image, so that it sees each once."""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from mdajax.console import progress_bar
from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.models.networks import run_stages
from mdajax.training import devices
from mdajax.training.recipe import Recipe
from mdajax.training.state import TrainState
from mdajax.training.steps import Batch, Views, step_views

MAX_BYTES = 2**30

_DTYPE = jnp.bfloat16


def cached_stages(recipe: Recipe) -> int:
    """How many stages are frozen and shared, if that is most of them and no view is learned."""
    count = min(len(recipe.frozen), recipe.model.shared_blocks + 1)
    is_learned = any(augmenter.period for augmenter in recipe.augmenters)
    return count if 2 * count > len(recipe.model.stages) and not is_learned else 0


def cached_steps(
    recipe: Recipe,
    state: TrainState,
    size: tuple[int, int],
    batch_size: int,
    epoch: int,
    draws: int,
) -> int:
    """The steps whose views to keep: as many whole epochs as fit, up to `draws`."""
    if not (draws and cached_stages(recipe)):
        return 0
    shape = jax.ShapeDtypeStruct((1, *size, 3), jnp.float32)
    view = math.prod(jax.eval_shape(partial(_trunk, recipe), state, shape).shape)
    step_bytes = batch_size * len(recipe.augmenters) * (2 * view + 4 * recipe.num_classes)
    return epoch * min(draws, MAX_BYTES // (epoch * step_bytes))


def from_cache(
    recipe: Recipe, state: TrainState, first: Iterator[Batch], count: int, steps: range
) -> tuple[Recipe, Iterator[Views]]:
    """A recipe that starts after the cached stages, and its batch for each of `steps`.

    Those are drawn from the views of a run's `first` batches, of which there are `count`.
    """
    copies, seed = devices.copies_for(recipe.shards), int(state.seed)

    def batches() -> Iterator[Views]:
        inputs, labels = _fill(recipe, state, first, count)
        size = len(labels) // count
        for step in steps:
            turn, place = divmod(step, count)
            if not place or step == steps.start:
                order = np.random.RandomState([seed, turn, 2]).permutation(len(labels))
            rows = order[place * size :][:size]
            views = Views(inputs[rows].swapaxes(0, 1), labels[rows].swapaxes(0, 1))
            yield devices.replicate(views, copies)

    later = recipe.model.clone(start=cached_stages(recipe))
    return dataclasses.replace(recipe, model=later), batches()


def _fill(
    recipe: Recipe, state: TrainState, batches: Iterator[Batch], count: int
) -> list[np.ndarray]:
    """The trunk's [rows, N, ...] outputs, and their [rows, N, C] labels."""

    @devices.pmap_step
    def encode(state: TrainState, step: jax.Array, batch: Batch) -> list[jax.Array]:
        images, labels = step_views(recipe, state._replace(step=step), batch)
        outputs = recipe.shards.apply(partial(_trunk, recipe, state), jnp.concatenate(images))
        outputs = outputs.astype(_DTYPE).reshape(*labels.shape[:2], *outputs.shape[1:])
        return [outputs.swapaxes(0, 1), labels.swapaxes(0, 1)]

    copies, kept = devices.copies_for(recipe.shards), list[np.ndarray]()
    placed = devices.replicate(state._replace(optimizer=(), average=None), copies)
    for step, batch in enumerate(progress_bar(batches, "Frozen trunk", count, leave=False)):
        parts = devices.unreplicate(
            encode(placed, devices.replicate(np.int32(step), copies), batch)
        )
        kept = kept or [np.empty((count, *part.shape), part.dtype) for part in parts]
        for whole, part in zip(kept, parts, strict=True):
            whole[step] = part
    return [whole.reshape(-1, *whole.shape[2:]) for whole in kept]


def _trunk(recipe: Recipe, state: TrainState, images: jax.Array) -> jax.Array:
    model, stop = recipe.model, cached_stages(recipe)
    variables = {name: parts.get("trunk", {}) for name, parts in state.variables.items()}
    inputs = model.normalization(images, model.dtype)
    return with_fast_convolutions(
        lambda: run_stages(model.stages, variables, inputs, 0, stop), bfloat16=recipe.bfloat16
    )
