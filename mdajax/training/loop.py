"""The training loop."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from mdajax.augment.protocol import Metrics
from mdajax.errors import Interrupted, RunFailed
from mdajax.training import devices, memory
from mdajax.training.recipe import Recipe
from mdajax.training.signals import deferred_signals
from mdajax.training.state import Snapshot, TrainState
from mdajax.training.steps import Batch, Views, adapt_step, train_step

_STEPS_BETWEEN_AGREEMENTS = 10

#: Takes the step, its NumPy metrics, and the seconds of training so far.
OnStep = Callable[[int, dict[str, Any], float], None]


@dataclasses.dataclass(frozen=True)
class Cadence:
    """How long a run is, and how often it pauses. An interval of 0 means never."""

    steps: int
    evaluate_every: int = 0
    save_every: int = 0
    save_every_seconds: float = 0.0


def train(
    recipe: Recipe,
    start: Snapshot,
    batches: Iterator[Batch | Views],
    cadence: Cadence,
    *,
    on_step: OnStep,
    evaluate: Callable[[TrainState], object],
    save: Callable[[Snapshot], object],
) -> Snapshot:
    """Trains from `start` to the last step. `evaluate` and `save` get a copy of the state."""
    done, snapshot = int(start.state.step), start
    if done == cadence.steps:
        return snapshot
    first = next(batches)
    state = devices.replicate(start.state, len(first.labels))
    advance = _compile(recipe, state, first)
    meter, saved_at = _Meter(on_step, start.seconds), time.monotonic()
    with deferred_signals() as signals:
        for step, batch in enumerate(itertools.chain([first], batches), done + 1):
            state, metrics = advance(state, batch, step - 1)
            meter.add(step, metrics)
            if step == done + 1:  # Show the first step as soon as it ends.
                meter.report()
            overdue = 0 < cadence.save_every_seconds < time.monotonic() - saved_at
            signal, is_wanted = _agree(step, max(signals, default=0), overdue)
            stopping = signal or step == cadence.steps
            if step < cadence.steps and _is_due(step, cadence.evaluate_every):
                with meter.paused():
                    evaluate(devices.unreplicate(state))
            if stopping or is_wanted or _is_due(step, cadence.save_every):
                with meter.paused():
                    snapshot = Snapshot(devices.unreplicate(state), meter.seconds)
                    _require_finite(snapshot.state, "weights", step)
                    save(snapshot)
                saved_at = time.monotonic()
            if stopping:
                break
    if signal := devices.host_maximum([max(signals, default=0)])[0]:
        raise Interrupted(signal, f"Stopped and saved at step {step}.")
    return snapshot


def _agree(step: int, *wishes: int) -> list[int]:
    """Hosts must stop and save together. Asking them stalls the devices, so it is done seldom."""
    if devices.host_count() > 1 and not _is_due(step, _STEPS_BETWEEN_AGREEMENTS):
        return [0] * len(wishes)
    return devices.host_maximum(wishes)


def _compile(
    recipe: Recipe, state: TrainState, batch: Any
) -> Callable[[TrainState, Any, int], tuple[TrainState, Metrics]]:
    """Returns a function that adapts whichever augmenters are due and then trains the network."""
    steps = [
        (augmenter.period, partial(adapt_step, recipe, view))
        for view, augmenter in enumerate(recipe.augmenters)
        if augmenter.period
    ] + [(1, partial(train_step, recipe))]
    compiled = [(period, devices.pmap_step(step, donate_first=True)) for period, step in steps]
    for _, step in compiled:
        # Now, so that the clock never counts it.
        memory.check_compiled(step.lower(state, batch).compile(), len(batch.labels))
    latest: Metrics = {}

    def advance(state: TrainState, batch: Any, done: int) -> tuple[TrainState, Metrics]:
        for period, step in compiled:
            if _is_due(done, period):
                state, metrics = step(state, batch)
                latest.update(metrics)
        return state, dict(latest)

    return advance


class _Meter:
    """Times training, and reads each step's metrics only once the next step is under way."""

    def __init__(self, on_step: OnStep, seconds: float) -> None:
        self.seconds = seconds
        self._on_step = on_step
        self._pending: tuple[int, Metrics] | None = None
        self._since = time.perf_counter()

    def add(self, step: int, metrics: Metrics) -> None:
        self.report()
        self._pending = step, metrics

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.report()
        yield
        self._since = time.perf_counter()

    def report(self) -> None:
        if self._pending:
            step, metrics = self._pending[0], devices.unreplicate(self._pending[1])
            now = time.perf_counter()
            self.seconds += now - self._since
            self._since, self._pending = now, None
            _require_finite(metrics["loss"], "loss", step)
            self._on_step(step, metrics, self.seconds)


def _is_due(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0


def _require_finite(tree: Any, name: str, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise RunFailed(
            f"Non-finite {name} at step {step}: training stopped, and any earlier checkpoint is"
            " kept. Try a lower optimizer.learning_rate."
        )
