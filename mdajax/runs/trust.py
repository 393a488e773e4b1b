"""What a run's held-out outputs say beside its accuracy: its temperature, and an audit.

Test images are measured and audited, but set nothing.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
import scipy

from mdajax.calibration import fit_temperature
from mdajax.config.experiment import CROSS_VALIDATION, Experiment
from mdajax.data.dataset import Examples
from mdajax.data.splits import learnable
from mdajax.evaluation.accuracy import Evaluator, Predictions
from mdajax.evaluation.audit import Doubt, Unseen, audit
from mdajax.evaluation.scores import Answers
from mdajax.inference import familiarity
from mdajax.inference.saved_model import SavedModel
from mdajax.reporting.progress import image_bar
from mdajax.runs.features import Probed, probe_features
from mdajax.training.state import Snapshot


def temperature(experiment: Experiment, seen: Mapping[str, Predictions], head: int) -> float:
    """From validation images. A probe comes calibrated."""
    if "validation" not in seen or not experiment.config.steps:
        return 1.0
    return fit_temperature(seen["validation"].logits[:, head], seen["validation"].labels)


def calibrated_answers(
    experiment: Experiment, examples: Examples, seen: Predictions, head: int, temperature: float
) -> Answers:
    """If these very examples set the temperature, each half takes the other's."""
    if temperature == 1:
        return Answers(examples, seen.classes[:, head], seen.confidences[:, head])
    logits, temperatures = seen.logits[:, head], np.full(len(examples), temperature, np.float32)
    if "test" not in experiment.dataset.splits:
        is_odd = np.unique(examples.things, return_inverse=True)[1] % 2 == 1
        for half in is_odd, ~is_odd:
            temperatures[half] = fit_temperature(logits[~half], examples.labels[~half])
    confidences = scipy.special.softmax(logits / temperatures[:, None], axis=1).max(1)
    return Answers(examples, seen.classes[:, head], confidences)


def measured_rows(experiment: Experiment, examples: Examples, probed: Probed | None) -> np.ndarray:
    """Those that the model could have learned to classify, and has not seen, if there are any."""
    rows, is_fresh = np.ones(len(examples), bool), ~experiment.is_known(examples)
    if probed and examples is experiment.dataset.train:
        rows = learnable(examples.labels, probed.problem.folds)
        is_fresh |= not (experiment.start and experiment.start.is_tuned)
    return np.flatnonzero(rows & is_fresh if (rows & is_fresh).any() else rows)


def inspected(
    experiment: Experiment,
    model: SavedModel,
    end: Snapshot,
    evaluate: Evaluator,
    seen: Mapping[str, Predictions],
    head: int,
    probed: Probed | None,
) -> tuple[SavedModel, list[Doubt]]:
    """The model with what it needs to tell unfamiliar photos, and the audit of all splits."""
    splits, train = experiment.dataset.splits, experiment.dataset.train
    if probed and not experiment.config.steps:
        features = probed.problem.features
    else:
        with image_bar("Audit", len(train)) as bar:
            outputs = evaluate(end.state.evaluated, train, experiment.eval_crop, True, bar.update)
        features = outputs.features[:, head]
    # A probe of the pretrained features is the better judge: they have learned no wrong label.
    problem, probe, _ = probed or probe_features(experiment, features)
    prototypes = familiarity.prototypes_of(features, train.labels)
    distances = familiarity.held_out_distances(features, train.labels, problem.folds)
    parts = {"train": Unseen(train, probe.held_out_logits, distances)}
    for split in seen.keys() - {CROSS_VALIDATION}:
        distances = familiarity.distances(prototypes, seen[split].features[:, head])
        parts[split] = Unseen(
            splits[split], seen[split].logits[:, head] / model.temperature, distances
        )

    # Trained features lie closer together on training images than on any new ones.
    unseen = [parts[s].distances for s in parts if s == "validation"]
    unseen += [] if experiment.config.steps else [parts["train"].distances]
    if unseen and not np.isnan(distances := np.concatenate(unseen)).all():
        limited = familiarity.Familiarity(prototypes, familiarity.limit_of(distances))
        model = dataclasses.replace(model, familiarity=limited)
    return model, audit([parts[split] for split in sorted(parts)])
