"""One run, from a config to a saved model and its result."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from mdajax.config.experiment import CROSS_VALIDATION, RUN_FORMAT, Experiment
from mdajax.evaluation.accuracy import Evaluator, Predictions, evaluator
from mdajax.inference.pretrained import places_of
from mdajax.inference.saved_model import batch_per_device
from mdajax.models.networks import Variables
from mdajax.outputs import CHECKPOINT_FOLDER
from mdajax.reporting.messages import introduction, reminder, say, summary
from mdajax.reporting.monitor import Callback, Monitor
from mdajax.runs import folder as run_folder
from mdajax.runs import format1, results
from mdajax.runs.build import build_experiment
from mdajax.runs.features import Probed, known_classifier, probe_start, with_classifier
from mdajax.runs.identity import program_name
from mdajax.runs.placement import check_platform, feeder, placed_recipe, steps_per_call
from mdajax.runs.selection import mean_accuracies, selection_trials
from mdajax.training import cache, checkpoints, devices, memory
from mdajax.training.loop import Cadence, train
from mdajax.training.recipe import Recipe
from mdajax.training.state import Snapshot, TrainState, initial_state


class Outcome(NamedTuple):
    """A finished run."""

    experiment: Experiment
    folder: Path
    result: dict[str, Any]

    @property
    def inputs(self) -> list[Path]:
        """Every file or folder that it was read from, or where one would have been found."""
        config = self.experiment.config
        labels = Path(config.data.labels).expanduser().parent if config.data.labels else ""
        named = config.data.dir or labels, config.teachaugment.teacher
        weights = places_of(config.model.pretrained) if config.model.pretrained else []
        paths = [Path(name).expanduser() for name in named if name]
        return [*self.experiment.dataset.locations, *paths, *weights]


def train_and_evaluate(
    config: ConfigDict,
    workdir: str | os.PathLike[str] | None = None,
    *,
    callbacks: Iterable[Callback] = (),
    force: bool = False,
) -> dict[str, Any]:
    """Runs the experiment, resumes it, or reads its result if it has finished.

    Args:
        config: from `load_config` or `default_config`. It is not changed.
        workdir: the run's folder; by default one under `runs/`, named after the run.
        callbacks: each is called as `callback(step, metrics)` at each logged step and evaluation.
        force: go on from `workdir`'s checkpoint although code or class names have changed.

    Returns:
        The content of the run's `result.json`.

    Raises:
        UserError: a setting, data file or the folder is wrong, or training diverged.
        KeyboardInterrupt: on Ctrl-C, SIGTERM or SIGHUP, once a checkpoint is saved.
    """
    return run(config, workdir, callbacks=list(callbacks), force=force).result


def run(
    config: ConfigDict,
    workdir: str | os.PathLike[str] | None,
    *,
    is_pristine: bool = False,
    **options: Any,
) -> Outcome:
    check_platform(config)
    folder = Path(workdir).expanduser() if workdir else None
    saved = run_folder.begun_in(folder)
    version = saved.get("format_version", RUN_FORMAT)
    config = format1.as_begun(config, saved) if version == 1 else config
    experiment = build_experiment(config, format_version=version)
    return _finish(dataclasses.replace(experiment, is_pristine=is_pristine), folder, **options)


def _finish(
    experiment: Experiment, folder: Path | None, *, callbacks: Sequence[Callback] = (), **rules: Any
) -> Outcome:
    """Reads the result if the run has finished. Otherwise runs any selection trials, then it."""
    trials, claim = selection_trials(experiment), run_folder.Claim.of(experiment, folder, **rules)
    if result := claim.finished_result():
        say(reminder(result, claim.folder))
        return Outcome(experiment, claim.folder, result)

    def run_trial(trial: Experiment, folder: Path) -> dict[str, Any]:
        return _finish(trial, folder, force=claim.force, is_trial=True).result

    memory.check_shapes(experiment.recipe, experiment.config.batch_size, experiment.crop.size)
    with claim.held():
        result = _run(
            experiment, claim, mean_accuracies(trials, claim.folder, run_trial), callbacks
        )
    say(summary(result, claim.folder))
    return Outcome(experiment, claim.folder, result)


def _run(
    experiment: Experiment,
    claim: run_folder.Claim,
    selected: list[float] | None,
    callbacks: Sequence[Callback],
) -> dict[str, Any]:
    config, recipe, folder = experiment.config, placed_recipe(experiment), claim.folder
    for_inference = batch_per_device(experiment.eval_crop) * devices.shards().count
    batch_size = config.batch_size // config.micro_batches if config.steps else for_inference
    evaluate = evaluator(recipe.model, batch_size)
    say(introduction(experiment, recipe, folder))

    probed = None
    if config.probe.enabled and not (config.steps and known_classifier(recipe.pretrained)):
        probed = probe_start(experiment, evaluate, folder)
        fitted = with_classifier(recipe.pretrained, probed.probe.linear)
        recipe = dataclasses.replace(recipe, pretrained=fitted)
    start = devices.on_primary(partial(_restore, experiment, recipe.pretrained, folder))
    with Monitor(experiment, folder, int(start.state.step), callbacks) as monitor:
        watch = partial(_watch, experiment, evaluate, monitor, probed)
        if probed and not config.steps:
            end = start._replace(seconds=probed.seconds)
        else:
            end = _train(experiment, recipe, start, claim, on_step=monitor.on_step, evaluate=watch)
        watched = watch(end.state, experiment.keeps_outputs)
    findings = results.measure(experiment, end, evaluate, watched, selected, probed)
    devices.on_primary(partial(results.export, experiment, end, findings, folder))
    return findings.result


def _restore(experiment: Experiment, pretrained: Variables, folder: Path) -> Snapshot:
    recipe = dataclasses.replace(experiment.recipe, pretrained=pretrained)
    initial = initial_state(recipe, experiment.config.seed, experiment.crop.size)
    return checkpoints.restore(folder / CHECKPOINT_FOLDER, initial)


def _train(
    experiment: Experiment,
    recipe: Recipe,
    start: Snapshot,
    claim: run_folder.Claim,
    **observers: Any,
) -> Snapshot:
    config, examples, crop = experiment.config, experiment.dataset.train, experiment.crop
    steps = range(int(start.state.step), config.steps)
    shapes = crop.size, config.batch_size, len(examples) // config.batch_size
    kept = cache.cached_steps(recipe, start.state, *shapes, config.model.cached_views)
    is_cached = 0 < kept < config.steps
    per_call = 1 if is_cached else steps_per_call(experiment)
    batches_of = feeder(experiment, recipe, per_call)
    batches: Any = batches_of(steps)
    if is_cached:
        first = batches_of(range(kept))
        recipe, batches = cache.from_cache(recipe, start.state, first, kept, steps)
    saves = config.checkpoint_every_steps, config.checkpoint_every_seconds
    cadence = Cadence(
        config.steps, config.eval_every_steps, *saves, config.log_every_steps, per_call
    )

    def save(snapshot: Snapshot) -> None:
        devices.on_primary(partial(checkpoints.save, claim.folder / CHECKPOINT_FOLDER, snapshot))

    name = program_name(experiment, claim.description)
    with contextlib.closing(batches):  # Worker processes cannot be stopped cleanly at exit.
        return train(recipe, start, batches, cadence, save=save, name=name, **observers)


def _watch(
    experiment: Experiment,
    evaluate: Evaluator,
    monitor: Monitor,
    probed: Probed | None,
    state: TrainState,
    keep_outputs: bool = False,
) -> Predictions:
    if probed and experiment.watched_split == CROSS_VALIDATION:
        predictions = Predictions.of_one_head(probed.problem.labels, probed.probe.held_out_logits)
    else:
        examples = experiment.dataset.splits[experiment.watched_split]
        predictions = evaluate(state.evaluated, examples, experiment.eval_crop, keep_outputs)
    monitor.on_evaluation(state, predictions)
    return predictions
