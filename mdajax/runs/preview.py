"""Pictures of a run's views, drawn on its own training images."""

import random
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from mdajax.config.settings import from_fields, to_fields
from mdajax.data.dataset import Dataset, Examples
from mdajax.reporting.grids import labelled_grid
from mdajax.runs.build import Experiment, build_experiment
from mdajax.training.state import initial_state

COLUMNS = 8


def preview(config: ConfigDict, columns: int = COLUMNS, *, dataset: Dataset | None = None) -> bytes:
    """A PNG of training images above each head's view of them. Nothing is trained or written."""
    untrained = {"model.pretrained": "", "steps": 1, "batch_size": 2**20, "shrink_batch": True}
    experiment = build_experiment(from_fields(to_fields(config) | untrained), dataset)
    recipe = experiment.recipe
    if any(augmenter.period for augmenter in recipe.augmenters):
        states = initial_state(recipe, config.seed, experiment.framing.size).augmenters
        return picture_views(experiment, states, columns)
    return picture_views(experiment, None, columns)


def picture_views(
    experiment: Experiment, states: Sequence[Any] | None, columns: int = COLUMNS
) -> bytes:
    """The picture for these augmenter states, which only learned augmenters need."""
    recipe, framing, seed = experiment.recipe, experiment.framing, experiment.config.seed
    examples, draws = _varied(experiment.dataset.train, columns, seed), random.Random(seed)
    pictures = [examples.picture(row, framing.min_side) for row in range(len(examples))]
    crops = [[framing.random_crop(p, draws) for p in pictures] for _ in recipe.augmenters]
    labels = np.float32(examples.labels[:, None] == np.arange(recipe.num_classes))

    @jax.jit
    def augment(states: Any, key: jax.Array, crops: jax.Array, labels: jax.Array) -> Any:
        views = []
        for k, augmenter in enumerate(recipe.augmenters):
            batch = jax.random.fold_in(key, k), crops[k] / 255, labels
            state = augmenter.init(*batch, None) if states is None else states[k]
            views.append(augmenter.apply(state, *batch)[0])
        return views

    views = augment(states, jax.random.key(seed), np.array(crops), labels)
    originals = np.array([framing.centre_crop(picture) for picture in pictures]) / 255
    return labelled_grid(np.array([originals, *views]), ["original", *experiment.head_names])


def _varied(examples: Examples, count: int, seed: int) -> Examples:
    """Random examples, with as many different classes among them as there are."""
    order = np.random.RandomState(seed).permutation(len(examples))
    firsts = np.sort(np.unique(examples.labels[order], return_index=True)[1])
    return examples[np.concatenate([order[firsts], np.delete(order, firsts)])[:count]]
