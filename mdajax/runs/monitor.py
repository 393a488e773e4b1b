"""What happens beside training: the bar, the metrics, evaluations, pictures and checkpoints."""

import contextlib
from pathlib import Path
from typing import Any

from mdajax.evaluation.accuracy import Answers, Evaluator
from mdajax.files import write_atomically
from mdajax.outputs import CHECKPOINT_FOLDER, PICTURE_FOLDER, PROFILE_FOLDER
from mdajax.reporting.metrics import MetricsLog
from mdajax.reporting.profile import Profile
from mdajax.reporting.progress import Progress
from mdajax.runs.build import Experiment
from mdajax.runs.teaching import learned_params, sample_grid
from mdajax.training import checkpoints, devices
from mdajax.training.checkpoints import Snapshot
from mdajax.training.state import TrainState, initial_state


class Monitor:
    """Follows a run on any host, but only a host that has called `open` shows or writes."""

    def __init__(self, experiment: Experiment, evaluate: Evaluator) -> None:
        self._experiment, self._config, self._evaluate = experiment, experiment.config, evaluate
        self._is_open = False

    def open(self, folder: Path, stack: contextlib.ExitStack) -> Snapshot:
        """Takes up the run in `folder` until `stack` closes, and returns where it stands."""

        def opened(resource: Any) -> Any:
            return stack.enter_context(contextlib.closing(resource))

        experiment = self._experiment
        self._checkpoints = folder / CHECKPOINT_FOLDER
        initial = initial_state(experiment.recipe, self._config.seed, experiment.framing.size)
        start = checkpoints.restore(self._checkpoints, initial)
        self._log = MetricsLog(folder, int(start.state.step))
        self._progress: Progress = opened(Progress(self._config.steps))
        steps = range(int(start.state.step), self._config.steps)
        self._profile = self._config.profile and opened(Profile(folder / PROFILE_FOLDER, steps))
        self._pictures, self._is_open = folder / PICTURE_FOLDER, True
        return start

    def on_step(self, step: int, metrics: dict[str, Any], seconds: float) -> None:
        if self._is_open:
            if self._profile:
                self._profile.on_step(step)
            speed = step * self._experiment.views_per_step / seconds
            self._progress.show_step(step, metrics, speed)
            if step % self._config.log_every_steps == 0 or step in (1, self._config.steps):
                self._log.write(step, {**metrics, "views_per_second": speed})

    def on_evaluation(self, step: int, state: TrainState) -> Answers:
        experiment = self._experiment
        examples = experiment.dataset.splits[experiment.watched_split]
        answers = self._evaluate(state.evaluated, examples, experiment.eval_framing)
        accuracies = answers.head_accuracies
        if self._is_open:
            self._log.write(step, {"head_accuracies": accuracies})
            self._progress.show_accuracy(answers.balanced_accuracies[self._config.selection.head])
            self._draw_augmenters(step, state)
        return answers

    def on_snapshot(self, snapshot: Snapshot) -> None:
        if self._is_open:
            checkpoints.save(self._checkpoints, snapshot)

    def _draw_augmenters(self, step: int, state: TrainState) -> None:
        dataset, framing = self._experiment.dataset, self._experiment.framing
        for view, own in enumerate(state.augmenters):
            for params in devices.unreplicate(learned_params(own)):
                self._pictures.mkdir(exist_ok=True)
                picture = sample_grid(params, dataset, framing)
                write_atomically(self._pictures / f"view{view}_step{step:07}.png", picture)
