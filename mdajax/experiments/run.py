"""One run, from a config to a saved model and its result."""

import contextlib
import os
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mdajax.errors import UserError
from mdajax.evaluation.accuracy import evaluator
from mdajax.experiments import results, run_folder
from mdajax.experiments.build import Experiment, build_experiment
from mdajax.experiments.messages import introduction, say, summary
from mdajax.experiments.monitor import Monitor
from mdajax.experiments.selection import mean_accuracies, selection_trials
from mdajax.training import devices
from mdajax.training.feed import training_batches
from mdajax.training.loop import Cadence, train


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
    return _run(build_experiment(config), Path(workdir).expanduser() if workdir else None)


def _run(experiment: Experiment, folder: Path | None) -> dict[str, Any]:
    trials, description = selection_trials(experiment), run_folder.describe(experiment)
    named = run_folder.default_folder(description)
    if devices.host_maximum([named != devices.on_primary(lambda: named)])[0]:
        raise UserError("The hosts' settings or data differ. Give every host the same.")
    if not folder:
        run_folder.check_outside_photos(folder := named, experiment.config)
    result = devices.on_primary(lambda: run_folder.finished_result(folder, description))
    if result:
        say(f"The run in {folder} has already finished.")
    else:
        with contextlib.ExitStack() as stack:
            devices.on_primary(lambda: stack.enter_context(run_folder.claim(folder, description)))
            selected = mean_accuracies(trials, folder, _run)
            say(introduction(experiment, folder))
            result = _train_and_export(experiment, folder, selected)
    say(summary(result, folder))
    return result


def _train_and_export(
    experiment: Experiment, folder: Path, selected: list[float] | None
) -> dict[str, Any]:
    config, recipe = experiment.config, experiment.recipe
    cadence = Cadence(
        config.steps,
        config.eval_every_steps,
        config.checkpoint_every_steps,
        config.checkpoint_every_seconds,
    )
    evaluate = evaluator(recipe.model, config.batch_size // config.micro_batches)
    monitor = Monitor(experiment, evaluate)
    with contextlib.ExitStack() as stack:
        start = devices.on_primary(lambda: monitor.open(folder, stack))
        done = int(start.state.step)
        if done:
            say(f"Resuming from step {done:,}.")
        batches = training_batches(
            experiment.dataset.train,
            experiment.framing,
            batch_size=config.batch_size,
            sources=experiment.sources,
            seed=config.seed,
            steps=range(done, config.steps),
        )
        end = train(recipe, start, batches, cadence, monitor)
        watched = monitor.on_evaluation(config.steps, devices.replicate(end.state))
    result, answers = results.measure(experiment, end, evaluate, watched, selected)
    devices.on_primary(lambda: results.export(experiment, end, result, answers, folder))
    return result
