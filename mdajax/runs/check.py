"""Checking a machine, on made-up images: whether it computes what a CPU does, and how fast."""

import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from ml_collections import ConfigDict

from mdajax.config.experiment import Experiment
from mdajax.config.fields import changed
from mdajax.data.arrays import from_arrays
from mdajax.data.dataset import Dataset
from mdajax.runs import identity, placement
from mdajax.runs.build import build_experiment
from mdajax.training import checkpoints, devices, memory
from mdajax.training.loop import Cadence, train
from mdajax.training.recipe import Recipe
from mdajax.training.state import Snapshot, TrainState, initial_state
from mdajax.training.steps import Batch, adapt_step, step_views, train_step

_METHODS = {
    "multi_da": {},
    "baseline1": {"method": "baseline1"},
    "baseline2": {"method": "baseline2"},
    "teachaugment": {"augmentations": "teachaugment"},
}
_SMALL = {"model.name": "wrn10_1", "model.shared_blocks": 2, "batch_size": 16, "micro_batches": 1}
# Relative errors. Rounding tips a few ReLUs, and so moves an update far more than a loss.
_LIMITS = {"views": 0.02, "losses": 0.02, "update": 0.03}
_BFLOAT16_UPDATE_LIMIT = 0.35
_CIFAR_SIZE, _CLASSES, _WARM_UP_CALLS, _TIMED_SECONDS = 50_000, 100, 2, 8


class Finding(NamedTuple):
    topic: str
    text: str
    is_good: bool = True


def check_machine(config: ConfigDict) -> Iterator[Finding]:
    """Each finding as soon as it is made. `config` is a recipe for CIFAR-100."""
    placement.check_platform(config)
    images, labels = _made_up(_CIFAR_SIZE)
    full = build_experiment(config, _dataset(images, labels))
    yield Finding("Devices", f"{devices.describe()}, {full.recipe.precision}")
    yield Finding("Versions", ", ".join(f"{k} {v}" for k, v in identity.versions().items()))
    few = _dataset(images[:_CLASSES], labels[:_CLASSES])
    for name, fields in _METHODS.items():
        yield _agreement(name, changed(config, {**_SMALL, **fields}), few)
    memory.check_shapes(full.recipe, config.batch_size, full.crop.size)
    start = Snapshot(jax.device_get(initial_state(full.recipe, 0, full.crop.size)))
    yield _round_trip(start.state)
    yield from _speed(full, start)


def _made_up(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Patches of colour, which unlike noise look different under each operation."""
    patches = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), np.uint8)
    return patches.repeat(4, 1).repeat(4, 2), np.arange(count) % _CLASSES


def _dataset(images: np.ndarray, labels: np.ndarray) -> Dataset:
    few = from_arrays({"train": (images[:_CLASSES], labels[:_CLASSES])}, None)
    whole = dataclasses.replace(few.train, images=images, labels=labels, groups=None)
    return dataclasses.replace(few, splits={"train": whole, "test": few.train})


def _agreement(name: str, config: ConfigDict, dataset: Dataset) -> Finding:
    """One step as training takes it, against one CPU core's in float32."""
    ours = build_experiment(config, dataset)
    plain = build_experiment(changed(config, {"precision": "float32"}), dataset).recipe
    state = jax.device_get(initial_state(plain, 0, ours.crop.size))
    batch = Batch(dataset.train.images, dataset.train.labels, ours.order.view_rows(0))
    expected = _one_step(plain, state, batch, jax.devices("cpu")[:1])
    found = _one_step(placement.placed_recipe(ours), state, batch, jax.local_devices())
    errors = {k: np.linalg.norm(found[k] - x) / np.linalg.norm(x) for k, x in expected.items()}
    limits = _LIMITS | ({"update": _BFLOAT16_UPDATE_LIMIT} if ours.recipe.bfloat16 else {})
    is_good = all(errors[k] <= limits[k] for k in limits)
    figures = ", ".join(f"{k} {errors[k]:.2%}" for k in limits)
    verdict = "agrees with" if is_good else "DIFFERS from"
    return Finding(name, f"{verdict} one CPU core in float32 (errors: {figures})", is_good)


def _one_step(recipe: Recipe, state: TrainState, batch: Batch, on: list[Any]) -> dict[str, Any]:
    def step(state: TrainState, batch: Batch) -> dict[str, jax.Array]:
        new, metrics = train_step(recipe, state, batch)
        if recipe.augmenters[0].period:
            metrics |= adapt_step(recipe, 0, state, batch)[1]
        return {
            "views": step_views(recipe, state, batch)[0],
            "losses": jnp.stack([value for k, value in metrics.items() if k.endswith("loss")]),
            "update": ravel_pytree(new.params)[0] - ravel_pytree(state.params)[0],
        }

    inputs = jax.tree.map(lambda x: np.stack([x] * len(on)), (state, batch))
    with jax.default_matmul_precision(None if recipe.bfloat16 else "highest"):
        return devices.unreplicate(jax.pmap(step, devices.AXIS, devices=on)(*inputs))


def _round_trip(state: TrainState) -> Finding:
    saved = devices.unreplicate(devices.replicate(state._replace(step=state.step + 1)))
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.save(Path(folder), Snapshot(saved))
        blank = jax.tree.map(np.zeros_like, state)
        restored = checkpoints.restore(Path(folder), blank).state
    is_same = jax.tree.all(jax.tree.map(np.array_equal, saved, restored))
    text = "saved, and restored bit for bit" if is_same else "DIFFERS once it is restored"
    return Finding("Checkpoint", text, is_same)


class _Enough(Exception):
    """Ends the timed run."""


def _speed(experiment: Experiment, start: Snapshot) -> Iterator[Finding]:
    """Runs the real loop. The host's work is the processor time of the thread that drives it."""
    config, recipe, marks = experiment.config, placement.placed_recipe(experiment), []

    def on_step(step: int, _: object, seconds: float) -> None:
        marks.append((step, seconds, time.thread_time()))
        if len(marks) > _WARM_UP_CALLS and seconds - marks[_WARM_UP_CALLS - 1][1] > _TIMED_SECONDS:
            raise _Enough

    per_call = placement.steps_per_call(experiment)
    batches = placement.feeder(experiment, recipe, per_call)(range(2**31 - 1))
    cadence = Cadence(2**31 - 1, log_every=config.log_every_steps, steps_per_call=per_call)
    with contextlib.suppress(_Enough):
        train(recipe, start, batches, cadence, on_step=on_step, evaluate=id, save=id)
    steps, seconds, host = np.subtract(marks[-1], marks[_WARM_UP_CALLS - 1])
    speed, hours = (
        steps * experiment.views_per_step / seconds,
        config.steps * seconds / steps / 3600,
    )
    step_time = f"{1e3 * seconds / steps:,.1f} ms a step"
    yield Finding("Speed", f"{speed:,.0f} images a second with {config.model.name}, {step_time}")
    yield Finding(
        "Host", f"{1e3 * host / steps:.2f} ms of work a step, {host / seconds:.1%} of the time"
    )
    duration = f"{hours:,.1f} hours" if hours > 1.5 else f"{60 * hours:.1f} minutes"
    yield Finding("Full run", f"{duration} for {config.steps:,} steps, without evaluation")
