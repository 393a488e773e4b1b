"""What is shown and logged beside training. It only observes, and only on the primary host."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mdajax.config.experiment import Experiment
from mdajax.evaluation.accuracy import Predictions
from mdajax.files import write_atomically
from mdajax.outputs import PICTURE_FOLDER, PROFILE_FOLDER, RESULT_FILE
from mdajax.reporting.messages import say
from mdajax.reporting.metrics import MetricsLog
from mdajax.reporting.profile import Profile
from mdajax.reporting.progress import Progress
from mdajax.reporting.views import learned_params, sample_grid
from mdajax.training import devices
from mdajax.training.state import TrainState

#: Takes the step, and its metrics as numbers and lists. They include any evaluation.
Callback = Callable[[int, dict[str, Any]], object]


class Monitor(contextlib.AbstractContextManager["Monitor"]):
    """Follows a run that has `done` steps behind it."""

    def __init__(
        self, experiment: Experiment, folder: Path, done: int, callbacks: Sequence[Callback]
    ) -> None:
        self._experiment, self._config, self._folder = experiment, experiment.config, folder
        self._progress, self._profile = Progress(self._config.steps), None
        if devices.is_primary():
            self._metrics, self._callbacks, self._latest = (
                MetricsLog(folder, done),
                callbacks,
                dict[str, Any](),
            )
            if self._config.profile:
                self._profile = Profile(folder / PROFILE_FOLDER, range(done, self._config.steps))
        if (folder / RESULT_FILE).exists():
            say(f"The model or result in {folder} is missing or damaged, and will be made again.")
        if done:
            say(f"Resuming from step {done:,}.")
        if done < self._config.steps:
            say("Compiling the training step...")

    def on_step(self, step: int, metrics: dict[str, Any], seconds: float) -> None:
        if devices.is_primary():
            if self._profile:
                self._profile.on_step(step)
            self._latest = metrics
            speed = step * self._experiment.views_per_step / seconds
            self._progress.show_step(step, metrics, speed)
            if step % self._config.log_every_steps == 0 or step in (1, self._config.steps):
                self._log(step, {**metrics, "views_per_second": speed})

    def on_evaluation(self, state: TrainState, predictions: Predictions) -> None:
        if devices.is_primary():
            step, experiment = int(state.step), self._experiment
            self._log(step, {"head_accuracies": predictions.head_accuracies})
            self._progress.show_accuracy(
                predictions.balanced_accuracies[self._config.selection.head]
            )
            for view, own in enumerate(state.augmenters):
                for params in learned_params(own):
                    (pictures := self._folder / PICTURE_FOLDER).mkdir(exist_ok=True)
                    picture = sample_grid(params, experiment.dataset, experiment.crop)
                    write_atomically(pictures / f"view{view}_step{step:07}.png", picture)

    def __exit__(self, *_: object) -> None:
        self._progress.close()
        if self._profile:
            self._profile.close()

    def _log(self, step: int, values: dict[str, Any]) -> None:
        self._metrics.write(step, values)
        for callback in self._callbacks if self._latest or not self._config.steps else ():
            callback(step, {k: np.asarray(v).tolist() for k, v in (self._latest | values).items()})
