"""The end of a run: choosing the head, measuring it, and saving it with its report."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from mdajax.config.experiment import Experiment
from mdajax.data import membership
from mdajax.data.dataset import EncodedImages
from mdajax.evaluation.accuracy import Evaluator, Predictions
from mdajax.evaluation.scores import scores
from mdajax.files import write_atomically, write_json
from mdajax.inference.saved_model import SavedModel, save_model
from mdajax.models.networks import count_parameters, plain_network
from mdajax.outputs import MODEL_FOLDER, REPORT_FILE, RESULT_FILE
from mdajax.reporting.report import render, report_of
from mdajax.runs.plan import backbone_options
from mdajax.training.state import Snapshot


def measure(
    experiment: Experiment,
    end: Snapshot,
    evaluate: Evaluator,
    watched: Predictions,
    selected: list[float] | None,
) -> tuple[dict[str, Any], Predictions]:
    """The run's result, and the predictions behind it. `selected` is from any selection runs."""
    config, splits, crop = experiment.config, experiment.dataset.splits, experiment.eval_crop
    validated = (
        watched.balanced_accuracies[:-1] if experiment.watched_split == "validation" else None
    )
    split = "test" if "test" in splits else "validation"
    is_watched = split == experiment.watched_split
    # The images that give the figure never choose the head, as that would flatter it.
    unreported = None if is_watched else validated
    head, chosen_by = _choose_head(config.selection.head, selected, unreported)
    variables = end.state.evaluated
    predictions = watched if is_watched else evaluate(variables, splits[split], crop)
    accuracies = predictions.head_accuracies
    by_size = {str(crop.size[0]): accuracies[head]}
    if side := config.data.extra_eval_size:
        resized = dataclasses.replace(crop, size=(side, side))
        by_size[str(side)] = evaluate(variables, splits[split], resized).head_accuracies[head]
    unaveraged = None
    if config.average.decay:
        unaveraged = evaluate(end.state.variables, splits[split], crop).head_accuracies
    _, exported = plain_network(experiment.recipe.model, end.state.evaluated, head)
    result = {
        **scores(splits[split], predictions.classes[:, head], experiment.dataset.class_names),
        "head": head,
        "head_chosen_by": chosen_by,
        "head_names": list(experiment.head_names),
        "head_accuracies": accuracies,
        "ensemble_accuracy": predictions.ensemble_accuracy,
        "balanced_accuracies": predictions.balanced_accuracies,
        "unaveraged_accuracies": unaveraged,
        "split": split,
        "tta": config.data.tta,
        "accuracy_by_size": by_size,
        "validation_accuracies": validated,
        "selection_accuracies": selected,
        "steps": config.steps,
        "views": config.steps * experiment.views_per_step,
        "beta": end.state.beta.beta.tolist(),
        "parameters": count_parameters(exported["params"]),
        "views_per_second": config.steps * experiment.views_per_step / end.seconds,
        "training_seconds": end.seconds,
    }
    return result, predictions


def _choose_head(
    fixed: int, selected: list[float] | None, validated: list[float] | None
) -> tuple[int, str]:
    if selected:
        return int(np.argmax(selected)), "selection runs"
    if validated:
        return int(np.argmax(validated)), "validation"
    return fixed, "config"


def export(
    experiment: Experiment,
    end: Snapshot,
    result: dict[str, Any],
    predictions: Predictions,
    folder: Path,
) -> None:
    """Writes the model, the report and last the result, which marks the run as finished."""
    network, variables = plain_network(experiment.recipe.model, end.state.evaluated, result["head"])
    train = experiment.dataset.train
    trained_on = b""
    if experiment.config.data.name == "folder" and isinstance(train.images, EncodedImages):
        trained_on = membership.remember(train.images.digests)
    model = SavedModel(
        experiment.config.model.name,
        experiment.dataset.class_names,
        experiment.eval_crop,
        network.normalization,
        variables,
        value_ranges=train.value_ranges,
        trained_on=trained_on,
        tta=network.tta,
        options=backbone_options(experiment.config),
    )
    save_model(model, folder / MODEL_FOLDER)
    report = report_of(experiment, end.state, result, predictions, folder)
    write_atomically(folder / REPORT_FILE, render(report))
    write_json(folder / RESULT_FILE, result)
