"""Pictures of a run's views and of what TeachAugment has learned, on its training images."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from mdajax.augment.teach.augmenter import TeachState
from mdajax.augment.teach.network import transform
from mdajax.config.experiment import Experiment
from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Dataset, Examples
from mdajax.data.streams import centre_crops
from mdajax.reporting.grids import labelled_grid

COLUMNS = 8

_PICTURED_IMAGES, _PICTURED_DRAWS = 16, 4

# For a few images, optimising takes far longer than it saves.
_compiled_quickly = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def picture_views(
    experiment: Experiment, states: Sequence[Any] | None, columns: int = COLUMNS
) -> bytes:
    """The picture for these augmenter states, which only learned augmenters need."""
    recipe, crop, seed = experiment.recipe, experiment.crop, experiment.config.seed
    examples, draws = _varied(experiment.dataset.train, columns, seed), random.Random(seed)
    pictures = [examples.picture(row, crop.min_side) for row in range(len(examples))]
    crops = [[crop.random_crop(p, draws) for p in pictures] for _ in recipe.augmenters]
    labels = np.float32(examples.labels[:, None] == np.arange(recipe.num_classes))

    @_compiled_quickly
    def augment(states: Any, key: jax.Array, crops: jax.Array, labels: jax.Array) -> Any:
        views = []
        for k, augmenter in enumerate(recipe.augmenters):
            batch = jax.random.fold_in(key, k), crops[k] / 255, labels
            state = augmenter.init(*batch, None) if states is None else states[k]
            views.append(augmenter.apply(state, *batch)[0])
        return views

    views = augment(states, jax.random.key(seed), np.array(crops), labels)
    originals = np.array([crop.centre_crop(picture) for picture in pictures]) / 255
    return labelled_grid(np.array([originals, *views]), ["original", *experiment.head_names])


def _varied(examples: Examples, count: int, seed: int) -> Examples:
    """Random examples, with as many different classes among them as there are."""
    order = np.random.RandomState(seed).permutation(len(examples))
    firsts = np.sort(np.unique(examples.labels[order], return_index=True)[1])
    return examples[np.concatenate([order[firsts], np.delete(order, firsts)])[:count]]


def learned_params(augmenter_state: Any) -> list[Any]:
    """The parameters of every TeachAugment in an augmenter's state, however it was combined."""
    parts = jax.tree.leaves(augmenter_state, is_leaf=lambda part: isinstance(part, TeachState))
    return [part.params for part in parts if isinstance(part, TeachState)]


def sample_grid(params: Any, dataset: Dataset, crop: CropSpec) -> bytes:
    """A PNG of training images above the live augmenter's draws, the same ones at every call."""
    rows = np.linspace(0, len(dataset.train) - 1, _PICTURED_IMAGES).astype(int)
    images = next(centre_crops(dataset.train, crop, rows[None])) / np.float32(255)
    labels = dataset.train.labels[rows, None] == np.arange(dataset.num_classes)
    draws = _draw(params, images, labels.astype(np.float32))
    names = ["original", *(f"draw {i + 1}" for i in range(len(draws)))]
    return labelled_grid(np.concatenate([images[None], draws]), names)


@_compiled_quickly
def _draw(params: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
    keys = jax.random.split(jax.random.key(0), _PICTURED_DRAWS)
    return jax.lax.map(lambda key: transform(params, key, images, labels)[0], keys)
