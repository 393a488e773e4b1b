"""The end of a run: choosing the head, measuring it and saving it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from mdajax.evaluation.accuracy import Evaluator
from mdajax.experiments.build import Experiment
from mdajax.experiments.run_folder import MODEL_FOLDER, RESULT_FILE
from mdajax.files import write_json
from mdajax.inference.saved_model import SavedModel, save_model
from mdajax.models.networks import count_parameters, plain_network
from mdajax.training import devices
from mdajax.training.checkpoints import Snapshot


def measure(
    experiment: Experiment,
    end: Snapshot,
    evaluate: Evaluator,
    watched: list[float],
    selected: list[float] | None,
) -> dict[str, Any]:
    """The run's result, given the heads' accuracies on the watched split and in selection runs."""
    config, splits, framing = experiment.config, experiment.dataset.splits, experiment.framing
    validated = watched if experiment.watched_split == "validation" else None
    head, chosen_by = _choose_head(config.selection.head, selected, validated)
    split = "test" if "test" in splits else "validation"
    variables = devices.replicate(end.state.variables)
    is_watched = split == experiment.watched_split
    accuracies = watched if is_watched else evaluate(variables, splits[split], framing)
    by_size = {str(framing.size[0]): accuracies[head]}
    if side := config.data.extra_eval_size:
        resized = dataclasses.replace(framing, size=(side, side))
        by_size[str(side)] = evaluate(variables, splits[split], resized)[head]
    _, exported = plain_network(experiment.recipe.model, end.state.variables, head)
    return {
        "accuracy": accuracies[head],
        "head": head,
        "head_chosen_by": chosen_by,
        "head_names": list(experiment.head_names),
        "head_accuracies": accuracies,
        "split": split,
        "examples_evaluated": len(splits[split]),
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


def _choose_head(
    fixed: int, selected: list[float] | None, validated: list[float] | None
) -> tuple[int, str]:
    if selected:
        return int(np.argmax(selected)), "selection runs"
    if validated:
        return int(np.argmax(validated)), "validation"
    return fixed, "config"


def export(experiment: Experiment, end: Snapshot, result: dict[str, Any], folder: Path) -> None:
    """Writes the model and then the result, whose presence marks the run as finished."""
    network, variables = plain_network(experiment.recipe.model, end.state.variables, result["head"])
    model = SavedModel(
        experiment.config.model.name,
        experiment.dataset.class_names,
        experiment.framing.for_evaluation(),
        network.normalization,
        variables,
    )
    save_model(model, folder / MODEL_FOLDER)
    write_json(folder / RESULT_FILE, result)
