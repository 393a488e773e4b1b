"""Placing an experiment on the devices at hand, so that their number changes only the rounding."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from mdajax.backbones import BACKBONES
from mdajax.config.experiment import Experiment
from mdajax.errors import UserError
from mdajax.runs.build import build_augmenters
from mdajax.shards import Shards
from mdajax.training import devices
from mdajax.training.feed import fits_whole, training_batches
from mdajax.training.forward import forward
from mdajax.training.mapped_heads import pays
from mdajax.training.recipe import Recipe
from mdajax.training.steps import Batch

_STEPS_PER_CALL = 50


def check_platform(config: ConfigDict) -> None:
    if config.platform not in ("auto", devices.platform()):
        raise UserError(
            f"platform={config.platform}, but JAX found {devices.describe()}. Install the cuda or"
            " tpu extra on a machine that has the device, or set platform=auto."
        )


def placed_recipe(experiment: Experiment) -> Recipe:
    """The recipe with each batch shared among all devices, unless that would change its result."""
    config, recipe, shards = experiment.config, experiment.recipe, devices.shards()
    is_padded = config.batch_size // config.micro_batches % shards.count > 0
    if BACKBONES.is_users(config.model.name) and not _splits_exactly(experiment, is_padded):
        return dataclasses.replace(recipe, can_split=False)
    augmenters = build_augmenters(config, experiment.dataset, shards)
    has_kernels = devices.platform() == "cpu" and not BACKBONES.is_users(config.model.name)
    map_heads = has_kernels and pays(recipe.model)
    return dataclasses.replace(recipe, shards=shards, augmenters=augmenters, map_heads=map_heads)


def steps_per_call(experiment: Experiment) -> int:
    """A CPU is its own host, and gains nothing from several. A profile is of single steps."""
    config = experiment.config
    if config.profile or not fits_whole(experiment.dataset.train, experiment.crop):
        return 1
    return config.steps_per_call or (1 if devices.platform() == "cpu" else _STEPS_PER_CALL)


def feeder(
    experiment: Experiment, recipe: Recipe, per_call: int
) -> Callable[[range], Iterator[Batch]]:
    """From steps to their batches."""
    return partial(
        training_batches,
        experiment.dataset.train,
        experiment.crop,
        experiment.order,
        copies=devices.copies_for(recipe.shards),
        # A CPU's devices would each hold a copy of the data in the same memory.
        resident=per_call > 1 or devices.platform() != "cpu",
        workers=max(0, experiment.config.data.workers),
    )


def _splits_exactly(experiment: Experiment, is_padded: bool) -> bool:
    """Tries the backbone on a few unlike images, whole and on two simulated devices."""
    model = experiment.recipe.model.clone(num_heads=1, dtype=np.float32)
    whole = dataclasses.replace(experiment.recipe, model=model, can_split=False, bfloat16=False)
    split = dataclasses.replace(whole, can_split=True, shards=Shards((devices.AXIS,), 2))
    draws, count = np.random.RandomState(0), 3 if is_padded else 4
    views = draws.rand(2, count, *experiment.crop.size, 3) * draws.rand(2, count, 1, 1, 3)
    views, key = views.astype(np.float32), jax.random.key(0)

    def nudged(x: np.ndarray) -> np.ndarray:  # A branch may start switched off, by zeros.
        return x if x.any() else (x + 0.1 * draws.rand(*x.shape)).astype(x.dtype)

    variables = jax.tree.map(nudged, jax.device_get(model.lazy_init(key, views[0])))

    def run(recipe: Recipe) -> Any:
        def on_device(variables: Any, views: jax.Array) -> Any:
            return forward(recipe, model, variables, views, key)

        on_both = jax.vmap(on_device, None, axis_name=devices.AXIS, axis_size=2)
        with jax.default_matmul_precision("highest"):
            return jax.tree.leaves(jax.jit(on_both)(variables, views))

    try:
        pairs = zip(run(split), run(whole), strict=True)
    except Exception:  # It draws random numbers by itself, or cannot take a mask.
        return False
    return all(np.abs(a - b).max() <= 1e-4 * np.abs(b).max() + 1e-6 for a, b in pairs)
