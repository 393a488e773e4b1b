"""One run, from a config to a saved model and its result."""

import contextlib
import os
from functools import partial
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mdajax import outputs
from mdajax.errors import UserError
from mdajax.evaluation.accuracy import evaluator
from mdajax.runs import folder as run_folder
from mdajax.runs import identity, results
from mdajax.runs.build import RUN_FORMAT, Experiment, build_experiment, check_platform
from mdajax.runs.memory import check_memory
from mdajax.runs.messages import introduction, say, summary
from mdajax.runs.monitor import Monitor
from mdajax.runs.selection import mean_accuracies, selection_trials
from mdajax.training import devices
from mdajax.training.feed import training_batches
from mdajax.training.loop import Cadence, train


def train_and_evaluate(
    config: ConfigDict, workdir: str | os.PathLike[str] | None = None, *, force: bool = False
) -> dict[str, Any]:
    """Runs the experiment, resumes it, or reads its result if it has finished.

    Args:
        config: from `load_config` or `default_config`. It is not changed.
        workdir: the run's folder; by default one under `runs/`, named after the run.
        force: go on from `workdir`'s checkpoint although code or class names have changed.

    Returns:
        The content of the run's `result.json`.

    Raises:
        UserError: a setting, data file or the folder is wrong, or training diverged.
        KeyboardInterrupt: on Ctrl-C, SIGTERM or SIGHUP, once a checkpoint is saved.
    """
    check_platform(config)
    folder = Path(workdir).expanduser() if workdir else None
    experiment = build_experiment(
        config, format_version=devices.on_primary(lambda: _format(folder))
    )
    return _run(experiment, folder, force=force)


def _format(folder: Path | None) -> int:
    is_begun = folder and outputs.is_run(folder)
    return (
        run_folder.saved_description(folder)["format_version"]
        if folder and is_begun
        else RUN_FORMAT
    )


def _run(
    experiment: Experiment, folder: Path | None, *, force: bool, is_trial: bool = False
) -> dict[str, Any]:
    trials, description = selection_trials(experiment), identity.describe(experiment)
    name = identity.identity(description)
    if devices.host_maximum([name != devices.on_primary(lambda: name)])[0]:
        raise UserError("The hosts' settings, data or code differ. Give every host the same.")
    folder = folder or devices.on_primary(
        partial(run_folder.find_folder, run_folder.RUNS_FOLDER, experiment.config, description)
    )
    data = None if is_trial else experiment.dataset.locations
    check = partial(run_folder.check, folder, description, data, force=force)
    result = devices.on_primary(lambda: None if check() else run_folder.finished_result(folder))
    if result:
        say(f"The run in {folder} has already finished.")
    else:
        check_memory(experiment)
        with contextlib.ExitStack() as stack:
            devices.on_primary(
                lambda: stack.enter_context(run_folder.claim(folder, description, check))
            )
            selected = mean_accuracies(trials, folder, partial(_run, force=force, is_trial=True))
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
        if (folder / outputs.RESULT_FILE).exists():
            say(f"The model or result in {folder} is missing or damaged, and will be made again.")
        if done:
            say(f"Resuming from step {done:,}.")
        steps = range(done, config.steps)
        batches = training_batches(
            experiment.dataset.train, experiment.framing, experiment.order, steps
        )
        end = train(recipe, start, batches, cadence, monitor)
        watched = monitor.on_evaluation(config.steps, devices.replicate(end.state))
    result, answers = results.measure(experiment, end, evaluate, watched, selected)
    devices.on_primary(lambda: results.export(experiment, end, result, answers, folder))
    return result
