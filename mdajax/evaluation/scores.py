"""The figures that sum up a model's answers, and the line that tells them."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mdajax.calibration import Reliability, reliability
from mdajax.data.dataset import Examples
from mdajax.errors import some_of

_Z_95 = 1.959964


@dataclasses.dataclass(frozen=True)
class Answers:
    """One model's class for each example, and the probability that it gave it."""

    examples: Examples
    classes: np.ndarray
    confidences: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Answers":
        return Answers(self.examples[rows], self.classes[rows], self.confidences[rows])

    @property
    def reliability(self) -> Reliability:
        return reliability(self.confidences, self.classes == self.examples.labels)

    @property
    def pairs(self) -> collections.Counter[tuple[int, int]]:
        """How often each class was given each answer."""
        pairs = zip(self.examples.labels.tolist(), self.classes.tolist(), strict=True)
        return collections.Counter(pairs)


def scores(given: Answers, class_names: Sequence[str]) -> dict[str, Any]:
    """Accuracy's mean over classes is None unless two or more are measured."""
    examples, answers = given.examples, given.classes
    is_right, totals = answers == examples.labels, np.bincount(examples.labels)
    _, things = np.unique(examples.things, return_inverse=True)
    accuracy, balanced = float(is_right.mean()), balanced_accuracy(examples.labels, answers)
    count = _effective_count(things, np.ones(len(things)))
    balanced_count = _effective_count(things, 1 / totals[examples.labels])
    is_told = np.count_nonzero(totals) > 1
    unmeasured = np.setdiff1d(np.arange(len(class_names)), examples.labels)
    return {
        "accuracy": accuracy,
        "accuracy_interval": accuracy_interval(accuracy, count),
        "balanced_accuracy": balanced if is_told else None,
        "balanced_interval": accuracy_interval(balanced, balanced_count) if is_told else None,
        "examples_evaluated": len(examples),
        "things_evaluated": int(things.max()) + 1,
        "classes_unmeasured": [class_names[label] for label in unmeasured],
        "calibration_error": given.reliability.error,
        "by_class": _by_class(given, class_names),
    }


def _by_class(given: Answers, class_names: Sequence[str]) -> list[dict[str, Any]]:
    """`confusion` counts the answers that a class got. A share of nothing is None."""
    pairs, columns = given.pairs, (given.examples.labels, given.classes)
    totals, answered = (np.bincount(own, minlength=len(class_names)).tolist() for own in columns)
    confusion = collections.defaultdict[int, dict[str, int]](dict)
    for (label, answer), count in pairs.most_common():
        confusion[label][class_names[answer]] = count
    return [
        {
            "class": name,
            "examples": totals[c],
            "precision": pairs[c, c] / answered[c] if answered[c] else None,
            "recall": pairs[c, c] / totals[c] if totals[c] else None,
            "confusion": confusion[c],
        }
        for c, name in enumerate(class_names)
    ]


def balanced_accuracy(labels: np.ndarray, answers: np.ndarray) -> float:
    """The mean of the accuracies of the classes that have examples."""
    totals, right = np.bincount(labels), np.bincount(labels, answers == labels)
    return float((right[totals > 0] / totals[totals > 0]).mean())


def accuracy_interval(accuracy: float, count: float) -> list[float]:
    """The 95% interval of Wilson (1927), which holds for few examples and near 0 or 1 too."""
    prior = _Z_95**2 / count
    reach = math.sqrt(prior * accuracy * (1 - accuracy) + prior**2 / 4)
    return [min(max((accuracy + prior / 2 + s * reach) / (1 + prior), 0.0), 1.0) for s in (-1, 1)]


def _effective_count(things: np.ndarray, weights: np.ndarray) -> float:
    """Kish's (1965) sample size, if the pictures of one thing are all right or all wrong."""
    return float(weights.sum() ** 2 / np.square(np.bincount(things, weights)).sum())


def headline(result: Mapping[str, Any], images: str) -> list[str]:
    """The figure that a constant answer cannot reach, and then what qualifies it."""
    count, plain = result["examples_evaluated"], result["accuracy"]
    balanced = result.get("balanced_accuracy", plain)
    things = result.get("things_evaluated", count)
    sample = f"{count:,} {images}" + (f", showing {things:,} things" if things < count else "")
    if result.get("tta", "none") != "none":
        sample += f", with test-time augmentation ({result['tta']})"
    if balanced is None:
        lines = [f"No accuracy: only one class has images. It got {plain:.2%} of {sample}"]
    else:
        low, high = result.get("balanced_interval") or accuracy_interval(balanced, count)
        lines = [f"Accuracy {balanced:.2%} on {sample} (95% interval: {low:.1%} to {high:.1%})"]
        if not np.allclose([plain, low], [balanced, result.get("accuracy_interval", [low])[0]]):
            lines += [f"That is the mean over classes. Of all the images, {plain:.2%} are right."]
    if unmeasured := result.get("classes_unmeasured"):
        lines += [f"Not measured, for want of held-out images: {some_of(unmeasured, 20)}."]
    return lines


def evaluated_images(figures: Mapping[str, Any]) -> str:
    """What a saved model was measured on, for `headline`."""
    split = "" if figures["split"] == "all" else f"{figures['split']} "
    return f"{split}images at {' x '.join(map(str, figures['image_size']))}"
