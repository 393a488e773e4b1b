"""What to do next, from a model's figures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mdajax.errors import some_of
from mdajax.evaluation.audit import Doubt

_WIDE_INTERVAL, _WEAK_RECALL, _MISCALIBRATED, _ENOUGH_TO_CALIBRATE = 0.1, 0.05, 0.08, 200


def advice(result: Mapping[str, Any], doubts: Sequence[Doubt]) -> list[str]:
    """The most useful first."""
    return list(_advice(result, doubts)) or ["Nothing stands out. Use it with mdajax predict."]


def _advice(result: Mapping[str, Any], doubts: Sequence[Doubt]) -> Iterator[str]:
    if wrong := sum(doubt.suggested is not None for doubt in doubts):
        yield (
            f"Check the labels that the model doubts ({wrong:,}): the first are below, and all are"
            " in audit.csv. Mend those that are wrong, and train again."
        )
    if unmeasured := result["classes_unmeasured"]:
        yield f"Add separate pictures of {some_of(unmeasured)}, which could not be measured."
    measured = [own for own in result["by_class"] if own["examples"]]
    worst = min(measured, key=lambda own: own["recall"])
    if worst["recall"] < (result["balanced_accuracy"] or 0) - _WEAK_RECALL:
        other = next(
            (name for name in worst["confusion"] if name != worst["class"]), worst["class"]
        )
        yield (
            f"Add pictures of {worst['class']}, the weakest class ({worst['recall']:.0%} found)."
            f" It is most often taken for {other}."
        )
    low, high = result["balanced_interval"] or result["accuracy_interval"]
    if high - low > _WIDE_INTERVAL:
        yield f"The accuracy may be anywhere from {low:.0%} to {high:.0%}. More images narrow that."
    is_enough = result["examples_evaluated"] >= _ENOUGH_TO_CALIBRATE
    if is_enough and result["calibration_error"] > _MISCALIBRATED:
        yield "Do not rely on its probabilities here: see the reliability diagram."
