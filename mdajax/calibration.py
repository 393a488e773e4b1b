"""Making probabilities mean what they say, by one temperature (Guo et al. 2017)."""

from typing import NamedTuple

import numpy as np
import scipy

_BINS, _LOG_LIMIT = 10, 5.0


class Reliability(NamedTuple):
    """For each tenth of confidence that has answers: their number, confidence and accuracy."""

    counts: np.ndarray
    confidences: np.ndarray
    accuracies: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.confidences - self.accuracies), weights=self.counts))


def reliability(confidences: np.ndarray, is_right: np.ndarray) -> Reliability:
    bins = np.unique(np.minimum(confidences * _BINS, _BINS - 1).astype(int), return_inverse=True)[1]
    counts = np.bincount(bins)
    return Reliability(counts, *(np.bincount(bins, x) / counts for x in (confidences, is_right)))


def log_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """With one more example's worth of doubt, as a few right answers are no proof (Platt 1999)."""
    if not len(labels):
        return 0.0
    log_p, doubt = scipy.special.log_softmax(logits, axis=1), 1 / (len(labels) + 2)
    right = log_p[np.arange(len(labels)), labels].mean(dtype=float)
    return -(1 - doubt) * right - doubt * log_p.mean(dtype=float)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """What to divide logits by, from those of held-out examples. Without any, it is 1."""

    def loss(log_temperature: float) -> float:
        return log_loss(logits * np.float32(np.exp(-log_temperature)), labels)

    if not len(labels):
        return 1.0
    limits, options = (-_LOG_LIMIT, _LOG_LIMIT), {"xatol": 1e-3}
    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=limits, options=options).x))
