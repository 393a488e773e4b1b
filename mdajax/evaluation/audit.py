"""Which photos deserve a look: likely wrong labels, near-copies and outliers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mdajax.data.dataset import Examples
from mdajax.text import csv_row, is_formula

WRONG_LABEL, NEAR_COPY, OUTLIER = "likely wrong label", "near-copy of ", "outlier"

_COLUMNS = "path", "class", "suggested", "reason"
_LEAST_ODDS = 2.0  # Of another class over the label.
_FENCE = 2.0  # Interquartile ranges past the third quartile, after Tukey.


class Doubt(NamedTuple):
    """One photo, and the class that it may be, if any."""

    examples: Examples
    row: int
    suggested: int | None
    reason: str


class Unseen(NamedTuple):
    """Calibrated logits and distances from the prototypes, each made without the photo itself.

    A distance is NaN where no other photo of the class was there to learn from.
    """

    examples: Examples
    logits: np.ndarray
    distances: np.ndarray


def audit(parts: Sequence[Unseen]) -> list[Doubt]:
    """The most doubtful first, and each photo once."""
    first, third = np.nanquantile(np.concatenate([part.distances for part in parts]), [0.25, 0.75])
    fence = third + _FENCE * (third - first)
    ranked = [pair for part in parts for pair in _doubts(part, fence)]
    return [doubt for _, doubt in sorted(ranked, key=lambda pair: pair[0])]


def _doubts(part: Unseen, fence: float) -> Iterator[tuple[tuple[int, float], Doubt]]:
    examples, logits, distances = part
    answers = logits.argmax(1)
    log_odds = logits.max(1) - logits[np.arange(len(examples)), examples.labels]
    is_wrong = (log_odds > np.log(_LEAST_ODDS)) & ~np.isnan(distances)
    copies = np.arange(len(examples)) if examples.copies is None else examples.copies
    _, firsts, groups = np.unique(copies, return_index=True, return_inverse=True)
    is_copy = firsts[groups] != np.arange(len(examples))
    for row in np.flatnonzero(is_wrong | is_copy | (distances > fence)).tolist():
        reasons = [WRONG_LABEL] * is_wrong[row].item() + [OUTLIER] * bool(distances[row] > fence)
        reasons += [NEAR_COPY + examples.name(firsts[groups[row]])] * is_copy[row].item()
        if is_wrong[row]:
            rank = 0, -float(log_odds[row])
        else:
            rank = (1, -float(distances[row])) if OUTLIER in reasons else (2, 0.0)
        suggested = int(answers[row]) if is_wrong[row] else None
        yield rank, Doubt(examples, row, suggested, "; ".join(reasons))


def audit_csv(doubts: Sequence[Doubt], class_names: Sequence[str]) -> bytes:
    lines = [csv_row(_COLUMNS)]
    for examples, row, suggested, reason in doubts:
        path, label = examples.name(row), class_names[examples.labels[row]]
        other = "" if suggested is None else class_names[suggested]
        lines.append(csv_row(["./" * is_formula(path) + path, label, other, reason]))
    return "".join(lines).encode(errors="surrogateescape")  # Paths keep their own bytes.
