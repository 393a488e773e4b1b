"""One run, from a config to a saved model and its result."""

import contextlib
import os
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from ml_collections import ConfigDict

from mdajax.evaluation.accuracy import head_evaluator
from mdajax.experiments import run_folder
from mdajax.experiments.build import Experiment, build_experiment
from mdajax.files import write_json
from mdajax.inference.saved_model import SavedModel, save_model
from mdajax.models.networks import plain_network
from mdajax.reporting.metrics import MetricsLog
from mdajax.reporting.progress import Progress
from mdajax.training import devices
from mdajax.training.checkpoints import Checkpoints, Snapshot
from mdajax.training.feed import training_batches
from mdajax.training.loop import Cadence, train
from mdajax.training.state import TrainState, initial_state


def train_and_evaluate(
    config: ConfigDict, workdir: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Runs the experiment, resumes it, or reads its result if it has finished.

    Args:
        config: from `load_config` or `default_config`. It is not changed.
        workdir: the run's folder; by default one under `runs/`, named after the settings.

    Returns:
        The content of the run's `result.json`.

    Raises:
        UserError: a setting, data file or the folder is wrong, or training diverged.
        KeyboardInterrupt: on Ctrl-C or SIGTERM, once a checkpoint is saved.
    """
    experiment = build_experiment(config)
    description = run_folder.describe(experiment)
    folder = Path(workdir).expanduser() if workdir else run_folder.default_folder(description)
    result = run_folder.finished_result(folder, description)
    if result:
        print(f"The run in {folder} has already finished.")
    else:
        with run_folder.claim(folder, description):
            print(_introduction(experiment, folder), flush=True)
            result = _run(experiment, folder)
            write_json(folder / run_folder.RESULT_FILE, result)
    print(_summary(result, folder), flush=True)
    return result


def _run(experiment: Experiment, folder: Path) -> dict[str, Any]:
    config, dataset, recipe = experiment.config, experiment.dataset, experiment.recipe
    cadence = Cadence(
        config.steps,
        config.eval_every_steps,
        config.checkpoint_every_steps,
        config.checkpoint_every_seconds,
    )
    with contextlib.closing(Checkpoints(folder / run_folder.CHECKPOINT_FOLDER)) as checkpoints:
        start = checkpoints.resume(initial_state(recipe, config.seed, dataset.image_size))
        done = int(start.state.step)
        if done:
            print(f"Resuming from step {done:,}.", flush=True)
        batches = training_batches(
            dataset.train,
            batch_size=config.batch_size,
            num_views=len(recipe.augmenters),
            seed=config.seed,
            start=done,
        )
        with contextlib.closing(_Monitor(experiment, folder, done)) as monitor:
            end = train(recipe, start, batches, cadence, checkpoints, monitor)
            accuracies = monitor.on_evaluation(config.steps, devices.replicate(end.state))
    return _export(experiment, end, accuracies, folder)


class _Monitor:
    """Shows and records a run. Its evaluations are for the curves, and decide nothing."""

    def __init__(self, experiment: Experiment, folder: Path, resumed_step: int) -> None:
        self._experiment, self._config = experiment, experiment.config
        self._evaluate = head_evaluator(experiment.recipe.model, self._config.batch_size)
        self._log = MetricsLog(folder, resumed_step)
        self._progress = Progress(self._config.steps)

    def on_step(self, step: int, metrics: dict[str, Any], seconds: float) -> None:
        speed = step * self._experiment.views_per_step / seconds
        self._progress.show_step(step, metrics, speed)
        if step % self._config.log_every_steps == 0 or step in (1, self._config.steps):
            self._log.write(step, {**metrics, "views_per_second": speed})

    def on_evaluation(self, step: int, state: TrainState) -> list[float]:
        accuracies = self._evaluate(state.variables, self._experiment.dataset.test)
        self._log.write(step, {"head_accuracies": accuracies})
        self._progress.show_accuracy(accuracies[self._config.selection.head])
        return accuracies

    def close(self) -> None:
        self._progress.close()
        self._log.close()


def _export(
    experiment: Experiment, end: Snapshot, accuracies: list[float], folder: Path
) -> dict[str, Any]:
    config, dataset = experiment.config, experiment.dataset
    head = config.selection.head
    network, variables = plain_network(experiment.recipe.model, end.state.variables, head)
    model = SavedModel(
        config.model.name, dataset.class_names, dataset.image_size, network.normalization, variables
    )
    save_model(model, folder / run_folder.MODEL_FOLDER)
    return {
        "accuracy": accuracies[head],
        "head": head,
        "head_names": list(experiment.head_names),
        "head_accuracies": accuracies,
        "split": "test",
        "examples_evaluated": len(dataset.test),
        "steps": config.steps,
        "beta": end.state.beta.beta.tolist(),
        "parameters": model.parameters,
        "views_per_second": config.steps * experiment.views_per_step / end.seconds,
        "training_seconds": end.seconds,
    }


def _introduction(experiment: Experiment, folder: Path) -> str:
    config, dataset = experiment.config, experiment.dataset
    height, width = dataset.image_size
    return (
        f"Devices  {devices.describe()}, {jnp.dtype(experiment.recipe.model.dtype).name}\n"
        f"Data     {config.data.name}: {len(dataset.train):,} training and {len(dataset.test):,}"
        f" test images of {height} x {width}, {dataset.num_classes} classes\n"
        f"Model    {config.model.name}, shared_blocks={config.model.shared_blocks},"
        f" heads: {', '.join(experiment.head_names)}\n"
        f"Steps    {config.steps:,} of {config.batch_size} images"
        f" ({experiment.views_per_step} views)\n"
        f"Folder   {folder}"
    )


def _summary(result: dict[str, Any], folder: Path) -> str:
    names = result["head_names"]
    heads = zip(names, result["head_accuracies"], strict=True)
    return (
        f"Accuracy {result['accuracy']:.2%} on {result['examples_evaluated']:,} {result['split']}"
        f" images, with head {result['head']} ({names[result['head']]})\n"
        f"Heads    {', '.join(f'{name} {accuracy:.2%}' for name, accuracy in heads)}\n"
        f"Saved    {folder / run_folder.MODEL_FOLDER} ({result['parameters']:,} parameters)"
    )
