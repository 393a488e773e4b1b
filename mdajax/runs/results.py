"""The end of a run: choosing the head, measuring it, and saving it with its report."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mdajax.config.experiment import CROSS_VALIDATION, Experiment
from mdajax.data import membership
from mdajax.data.dataset import EncodedImages, Examples
from mdajax.evaluation.accuracy import Evaluator, Predictions
from mdajax.evaluation.audit import Doubt, audit_csv
from mdajax.evaluation.scores import Answers, scores
from mdajax.files import write_atomically, write_json
from mdajax.inference.model_files import save_model
from mdajax.inference.saved_model import SavedModel
from mdajax.models.networks import count_parameters, plain_network
from mdajax.outputs import AUDIT_FILE, FEATURE_FOLDER, MODEL_FOLDER, REPORT_FILE, RESULT_FILE
from mdajax.reporting.report import render, report_of
from mdajax.runs import trust
from mdajax.runs.features import Probed
from mdajax.runs.plan import backbone_options
from mdajax.training.state import Snapshot


class Findings(NamedTuple):
    """The run's result, the model and its answers behind that, and any audit of the photos."""

    result: dict[str, Any]
    model: SavedModel
    answers: Answers
    doubts: list[Doubt] | None


def measure(
    experiment: Experiment,
    end: Snapshot,
    evaluate: Evaluator,
    watched: Predictions,
    selected: list[float] | None,
    probed: Probed | None,
) -> Findings:
    """`watched` is the last evaluation. `selected` is from any selection runs."""
    config, splits, crop = experiment.config, experiment.dataset.splits, experiment.eval_crop
    variables, split = end.state.evaluated, "test" if "test" in splits else experiment.watched_split
    seen = {experiment.watched_split: watched}
    if split not in seen:
        seen[split] = evaluate(variables, splits[split], crop, experiment.keeps_outputs)
    validated = None if experiment.watched_split == "test" else watched.balanced_accuracies[:-1]
    # The images that give the figure never choose the head, as that would flatter it.
    unreported = validated if len(seen) > 1 else None
    head, chosen_by = _choose_head(config.selection.head, selected, unreported)

    temperature = trust.temperature(experiment, seen, head)
    examples = splits.get(split, experiment.dataset.train)
    rows = trust.measured_rows(experiment, examples, probed)
    answers = trust.calibrated_answers(experiment, examples, seen[split], head, temperature)[rows]
    predictions, model = seen[split][rows], _model(experiment, end, head, temperature)
    doubts = None
    if config.data.name == "folder":
        model, doubts = trust.inspected(experiment, model, end, evaluate, seen, head, probed)

    def accuracies(variables: Any, side: int = 0) -> list[float]:
        resized = dataclasses.replace(crop, size=(side, side)) if side else crop
        return evaluate(variables, answers.examples, resized).head_accuracies

    by_size = {str(crop.size[0]): predictions.head_accuracies[head]}
    if (side := config.data.extra_eval_size) and split != CROSS_VALIDATION:
        by_size[str(side)] = accuracies(variables, side)[head]
    is_averaged = config.average.decay and config.steps
    views = config.steps * experiment.views_per_step or len(experiment.dataset.train)
    result = {
        **scores(answers, experiment.dataset.class_names),
        "head": head,
        "head_chosen_by": chosen_by,
        "head_names": list(experiment.head_names),
        "head_accuracies": predictions.head_accuracies,
        "ensemble_accuracy": predictions.ensemble_accuracy,
        "balanced_accuracies": predictions.balanced_accuracies,
        "unaveraged_accuracies": accuracies(end.state.variables) if is_averaged else None,
        "split": split,
        "tta": config.data.tta,
        "accuracy_by_size": by_size,
        "validation_accuracies": validated,
        "selection_accuracies": selected,
        "photos_doubted": None if doubts is None else len(doubts),
        "probe_strength": probed and probed.probe.strength,
        "steps": config.steps,
        "views": views,
        "beta": end.state.beta.beta.tolist(),
        "parameters": count_parameters(model.variables["params"]),
        "views_per_second": views / end.seconds,
        "training_seconds": end.seconds,
    }
    return Findings(result, model, answers, doubts)


def _choose_head(
    fixed: int, selected: list[float] | None, validated: list[float] | None
) -> tuple[int, str]:
    if selected:
        return int(np.argmax(selected)), "selection runs"
    if validated:
        return int(np.argmax(validated)), "validation"
    return fixed, "config"


def _model(experiment: Experiment, end: Snapshot, head: int, temperature: float) -> SavedModel:
    config, train, start = experiment.config, experiment.dataset.train, experiment.start
    network, variables = plain_network(experiment.recipe.model, end.state.evaluated, head)
    return SavedModel(
        config.model.name,
        experiment.dataset.class_names,
        experiment.eval_crop,
        network.normalization,
        variables,
        value_ranges=train.value_ranges,
        trained_on=_remembered(train) if config.data.name == "folder" else b"",
        is_tuned=bool(config.steps or (start and start.is_tuned)),
        tta=network.tta,
        options=backbone_options(config),
        temperature=temperature,
        licence=start.licence if start else "",
    )


def _remembered(train: Examples) -> bytes:
    images = train.images
    return membership.remember(images.digests) if isinstance(images, EncodedImages) else b""


def export(experiment: Experiment, end: Snapshot, findings: Findings, folder: Path) -> None:
    """Writes the model, the report and last the result, which marks the run as finished."""
    result, model, answers, doubts = findings
    save_model(model, folder / MODEL_FOLDER)
    if doubts is not None:
        write_atomically(folder / AUDIT_FILE, audit_csv(doubts, model.class_names))
    report = report_of(experiment, end.state, result, model, answers, doubts, folder)
    write_atomically(folder / REPORT_FILE, render(report))
    write_json(folder / RESULT_FILE, result)
    shutil.rmtree(folder / FEATURE_FOLDER, ignore_errors=True)
