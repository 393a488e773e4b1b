"""The training loop."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import jax
import numpy as np

from mdajax.augment.protocol import Metrics
from mdajax.errors import Interrupted, RunFailed
from mdajax.training import devices
from mdajax.training.calls import compile_calls
from mdajax.training.recipe import Recipe
from mdajax.training.signals import deferred_signals
from mdajax.training.state import Snapshot, TrainState
from mdajax.training.steps import Batch, Views

_STEPS_BETWEEN_AGREEMENTS = 10
_SECONDS_A_CALL = 0.25  # A signal waits for two calls.

#: Takes the step, its NumPy metrics, and the seconds of training so far.
OnStep = Callable[[int, dict[str, Any], float], None]


@dataclasses.dataclass(frozen=True)
class Cadence:
    """How long a run is, and how often it pauses. An interval of 0 means never.

    The devices take up to `steps_per_call` at once, and only the last of those is reported.
    """

    steps: int
    evaluate_every: int = 0
    save_every: int = 0
    save_every_seconds: float = 0.0
    log_every: int = 0
    steps_per_call: int = 1


def train(
    recipe: Recipe,
    start: Snapshot,
    batches: Iterator[Batch | Views],
    cadence: Cadence,
    *,
    on_step: OnStep,
    evaluate: Callable[[TrainState], object],
    save: Callable[[Snapshot], object],
    name: str = "",
) -> Snapshot:
    """Trains from `start` to the last step. `evaluate` and `save` get a copy of the state.

    A `name` that stands for the whole recipe lets its compiled steps be kept.
    """
    step, snapshot = int(start.state.step), start
    if step == cadence.steps:
        return snapshot
    first = next(batches)
    state, batches = devices.replicate(start.state, len(first.labels)), chain([first], batches)
    advance = compile_calls(recipe, state, first, cadence.steps_per_call, name)
    meter, saved_at = _Meter(on_step, step, start.seconds), time.monotonic()
    with deferred_signals() as signals:
        while step < cadence.steps:
            count = _steps_to_take(recipe, cadence, step, meter.seconds_a_step)
            state, metrics = advance(state, list(islice(batches, count)), step)
            meter.add(step := step + count, metrics)
            overdue = 0 < cadence.save_every_seconds < time.monotonic() - saved_at
            signal, is_wanted = _agree(step, max(signals, default=0), overdue)
            if step < cadence.steps and _is_due(step, cadence.evaluate_every):
                with meter.paused():
                    evaluate(devices.unreplicate(state))
            if signal or is_wanted or step == cadence.steps or _is_due(step, cadence.save_every):
                with meter.paused():
                    snapshot = Snapshot(devices.unreplicate(state), meter.seconds)
                    _require_finite(snapshot.state, "weights", step)
                    save(snapshot)
                saved_at = time.monotonic()
            if signal:
                break
    if signal := devices.host_maximum([max(signals, default=0)])[0]:
        raise Interrupted(signal, f"Stopped and saved at step {step}.")
    return snapshot


def _agree(step: int, *wishes: int) -> list[int]:
    """Hosts must stop and save together. Asking them stalls the devices, so it is done seldom."""
    if devices.host_count() > 1 and not _is_due(step, _STEPS_BETWEEN_AGREEMENTS):
        return [0] * len(wishes)
    return devices.host_maximum(wishes)


def _steps_to_take(recipe: Recipe, cadence: Cadence, done: int, seconds_a_step: float) -> int:
    """Up to the next thing that is due. The number changes no result."""
    if not seconds_a_step:  # The first step is shown as soon as it ends.
        return 1
    intervals = [cadence.evaluate_every, cadence.save_every, cadence.log_every]
    intervals += [augmenter.period for augmenter in recipe.augmenters]
    limits = [cadence.steps_per_call, cadence.steps - done]
    if devices.host_count() > 1:  # All must take as many, whatever their clocks say.
        intervals += [_STEPS_BETWEEN_AGREEMENTS]
    else:
        limits += [max(1, int(_SECONDS_A_CALL / seconds_a_step))]
    return min(*limits, *(interval - done % interval for interval in intervals if interval))


class _Meter:
    """Times training, and reads each call's metrics only once the next call is under way."""

    def __init__(self, on_step: OnStep, step: int, seconds: float) -> None:
        self.seconds, self.seconds_a_step = seconds, 0.0
        self._on_step, self._reported = on_step, step
        self._pending: tuple[int, Metrics] | None = None
        self._since = time.perf_counter()

    def add(self, step: int, metrics: Metrics) -> None:
        self._report()
        self._pending = step, metrics
        if not self.seconds_a_step:
            self._report()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._report()
        yield
        self._since = time.perf_counter()

    def _report(self) -> None:
        if self._pending:
            step, metrics = self._pending[0], devices.unreplicate(self._pending[1])
            spent = time.perf_counter() - self._since
            self.seconds, self.seconds_a_step = (
                self.seconds + spent,
                spent / (step - self._reported),
            )
            self._since, self._pending, self._reported = self._since + spent, None, step
            _require_finite(metrics["loss"], "loss", step - metrics.pop("steps_left", 0))
            self._on_step(step, metrics, self.seconds)


def _is_due(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0


def _require_finite(tree: Any, name: str, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise RunFailed(
            f"Non-finite {name} at step {step}: training stopped, and any earlier checkpoint is"
            " kept. Try a lower optimizer.learning_rate."
        )
