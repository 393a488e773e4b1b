"""Choosing the head before the full run, as in section III.B of Hu et al. (2022)."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mdajax.config.experiment import Experiment
from mdajax.config.fields import changed
from mdajax.outputs import SELECTION_FOLDER
from mdajax.runs.build import build_experiment

_VALIDATION_SHARE = 0.2


def selection_trials(experiment: Experiment) -> list[Experiment]:
    """Runs of as many epochs on one 80/20 split, each with its own seed and without test data."""
    config, dataset = experiment.config, experiment.dataset
    if not config.selection.runs:
        return []
    training_only = dataclasses.replace(dataset, splits={"train": dataset.train}, notices=())
    fields = {
        "selection.runs": 0,
        "data.validation_share": _VALIDATION_SHARE,
        "steps": max(1, round(config.steps * (1 - _VALIDATION_SHARE))),
    }
    trial = build_experiment(changed(config, fields), training_only, experiment.format_version)
    seeds = [(config.seed + 1 + i) % 2**31 for i in range(config.selection.runs)]
    return [dataclasses.replace(trial, config=changed(trial.config, {"seed": s})) for s in seeds]


def mean_accuracies(
    trials: list[Experiment], folder: Path, run: Callable[[Experiment, Path], dict[str, Any]]
) -> list[float] | None:
    """Each head's mean validation accuracy. Every trial is a run of its own, so each resumes."""
    results = [run(trial, folder / SELECTION_FOLDER / f"run{i}") for i, trial in enumerate(trials)]
    return (
        np.mean([r["validation_accuracies"] for r in results], axis=0).tolist() if results else None
    )
