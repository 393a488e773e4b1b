"""The features of a run's training images, and the probe that is fitted to them."""

import contextlib
import dataclasses
import io
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from mdajax.config.experiment import Experiment
from mdajax.data.splits import assign_folds
from mdajax.evaluation.accuracy import Evaluator
from mdajax.files import write_atomically
from mdajax.models.networks import Variables, with_stages
from mdajax.outputs import FEATURE_FOLDER
from mdajax.reporting.progress import image_bar
from mdajax.training import devices
from mdajax.training.probe import Linear, Probe, Problem, fit_probe

_ROWS_A_FILE = 512


class Probed(NamedTuple):
    """A probe, what it was fitted to, and the seconds that took."""

    problem: Problem
    probe: Probe
    seconds: float


def probe_start(experiment: Experiment, evaluate: Evaluator, folder: Path) -> Probed:
    """The probe of the pretrained features. The pass over the images resumes."""
    began, recipe, train = time.perf_counter(), experiment.recipe, experiment.dataset.train
    images = jax.ShapeDtypeStruct((1, *experiment.eval_crop.size, 3), np.float32)
    shapes = jax.eval_shape(recipe.model.init, jax.random.key(0), images)
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    variables, parts = with_stages(zeros, recipe.pretrained), []
    with image_bar("Features", len(train)) as bar:
        for start in range(0, len(train), _ROWS_A_FILE):
            rows = np.arange(start, min(start + _ROWS_A_FILE, len(train)))
            path = folder / FEATURE_FOLDER / f"{start}.npy"
            if (part := devices.on_primary(partial(_read, path))) is None:
                seen = evaluate(variables, train[rows], experiment.eval_crop, True, bar.update)
                devices.on_primary(partial(_write, path, part := seen.features[:, 0]))
            bar.update(rows[-1] + 1 - bar.n)
            parts.append(part)
    probed = probe_features(experiment, np.concatenate(parts), known_classifier(recipe.pretrained))
    return probed._replace(seconds=time.perf_counter() - began)


def probe_features(
    experiment: Experiment, features: np.ndarray, prior: Linear | None = None
) -> Probed:
    """The probe of these features of the training images."""
    config, train, classes = (
        experiment.config,
        experiment.dataset.train,
        experiment.recipe.num_classes,
    )
    folds = assign_folds(train, config.probe.folds, config.data.split_seed)
    problem = Problem(features, train.labels, folds, classes, config.data.balance, prior)
    if prior is not None and experiment.is_known(train).any():
        probe = fit_probe(dataclasses.replace(problem, prior=None), prior)
    else:
        probe = fit_probe(problem)
    return Probed(problem, probe, 0.0)


def known_classifier(variables: Variables) -> Linear | None:
    """The last layer, if the weights to start from have one for some of the classes."""
    linear = variables["params"].get("classifier", {}).get("linear")
    return Linear(**linear) if linear else None


def with_classifier(variables: Variables, linear: Linear) -> Variables:
    """A plain network's variables, with the probe as its last layer."""
    params = variables["params"]
    classifier = params.get("classifier", {}) | {"linear": linear._asdict()}
    return variables | {"params": params | {"classifier": classifier}}


def _read(path: Path) -> np.ndarray | None:
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.load(path)
    return None


def _write(path: Path, features: np.ndarray) -> None:
    path.parent.mkdir(exist_ok=True)
    np.save(content := io.BytesIO(), features)
    write_atomically(path, content.getvalue())
