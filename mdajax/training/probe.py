"""A probe: logistic regression on fixed features, fitted exactly and cross-validated."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from threadpoolctl import threadpool_limits

from mdajax.calibration import fit_temperature, log_loss
from mdajax.data.splits import learnable

#: Of the L2 penalty, beside the summed loss on features of unit length. Strongest first.
STRENGTHS = 3.0, 0.5, 0.1, 0.01
_MAX_TUNING_ROWS, _MAX_ITERATIONS = 4000, 200


class Linear(NamedTuple):
    """A [D, C] kernel and a [C] bias."""

    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias

    def scaled(self, factor: float) -> "Linear":
        return Linear(*(np.float32(factor) * own for own in self))


class Probe(NamedTuple):
    """The classifier of all the examples, and calibrated logits of each while it was held out."""

    linear: Linear
    held_out_logits: np.ndarray
    strength: float


@dataclasses.dataclass(frozen=True)
class Problem:
    """[M, D] features with their [M] labels and folds.

    Attributes:
        balance: whether each class weighs the same.
        prior: what the penalty pulls toward, in place of zero.
    """

    features: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    num_classes: int
    balance: bool = True
    prior: Linear | None = None

    def __getitem__(self, rows: np.ndarray) -> "Problem":
        arrays = {name: getattr(self, name)[rows] for name in ("features", "labels", "folds")}
        return dataclasses.replace(self, **arrays)


def fit_probe(problem: Problem, late_prior: Linear | None = None) -> Probe:
    """Nested cross-validation: no fold helps to choose the strength that it is measured at.

    `late_prior` is for the final fit alone: it has seen some examples, and would flatter the folds.
    """
    importlib.import_module("scipy.optimize")  # Only a pool that is loaded can be limited.
    # NumPy and SciPy each bring a pool of threads, which would spin against each other.
    with threadpool_limits(1):
        return _cross_validated(problem, late_prior)


def _cross_validated(problem: Problem, late_prior: Linear | None) -> Probe:
    folds, labels = problem.folds, problem.labels
    strength_without, is_learnable = _tuner(_sample(problem)), learnable(labels, folds)

    @functools.cache
    def held_out(strength: float) -> np.ndarray:
        logits = np.zeros((len(labels), problem.num_classes), np.float32)
        for fold in np.unique(folds) if np.ptp(folds) else ():
            (linear,) = fit(problem[folds != fold], (strength,))
            logits[folds == fold] = linear(problem.features[folds == fold])
        return logits

    def temperature(strength: float, rows: np.ndarray) -> float:
        return fit_temperature(held_out(strength)[rows & is_learnable], labels[rows & is_learnable])

    logits = np.zeros((len(labels), problem.num_classes), np.float32)
    for fold in np.unique(folds).tolist():
        strength, rows = strength_without(fold), folds == fold
        logits[rows] = held_out(strength)[rows] / temperature(strength, ~rows)
    final = temperature(strength := strength_without(-1), is_learnable)
    prior = late_prior.scaled(final) if late_prior else problem.prior
    (linear,) = fit(dataclasses.replace(problem, prior=prior), (strength,))
    return Probe(linear.scaled(1 / final), logits, strength)


def _sample(problem: Problem) -> Problem:
    """Enough rows to choose a strength on, with as many of each class as can be."""
    order = np.random.RandomState(0).permutation(len(problem.labels))
    order = order[np.argsort(problem.labels[order], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(problem.labels[order], problem.labels[order])
    return problem[np.sort(order[np.argsort(ranks, kind="stable")[:_MAX_TUNING_ROWS]])]


def _tuner(problem: Problem) -> Callable[[int], float]:
    """From a fold to leave out, or -1: the strength that cross-validation on the others prefers."""
    folds, labels = problem.folds, problem.labels

    @functools.cache
    def fitted_without(left_out: frozenset[int]) -> list[Linear]:
        return fit(problem[~np.isin(folds, list(left_out))], STRENGTHS)

    def strength_without(outer: int) -> float:
        rows = np.flatnonzero(folds != outer)
        rows = rows[learnable(labels[rows], folds[rows])]
        logits = np.zeros((len(STRENGTHS), len(rows), problem.num_classes), np.float32)
        for inner in np.unique(folds[rows]).tolist():
            own = problem.features[rows[folds[rows] == inner]]
            linears = fitted_without(frozenset({outer, inner}))
            logits[:, folds[rows] == inner] = [linear(own) for linear in linears]
        losses = [log_loss(z / fit_temperature(z, labels[rows]), labels[rows]) for z in logits]
        return STRENGTHS[int(np.argmin(losses))]

    return strength_without


def fit(problem: Problem, strengths: tuple[float, ...]) -> list[Linear]:
    """For each strength, the minimum of the penalised loss, by L-BFGS from the one before."""
    features, labels, classes = problem.features, problem.labels, problem.num_classes
    prior = problem.prior or Linear(np.zeros((features.shape[1], classes), "f4"), np.zeros(1, "f4"))
    mean = features.mean(0)
    axes, variances = _principal_axes(x := features - mean)
    x = np.hstack([x @ axes, np.ones((len(x), 1), np.float32)])
    counts = np.bincount(labels)
    weights = 1 / counts[labels] if problem.balance else np.ones(len(labels))
    weights = (weights / weights.mean()).astype(np.float32)[:, None]
    offsets, rows = prior(features), np.arange(len(labels))

    def objective(flat: np.ndarray, steps: np.ndarray, strength: float) -> tuple[float, np.ndarray]:
        w = (flat.reshape(-1, classes) * steps).astype(np.float32)
        log_p = scipy.special.log_softmax(x @ w + offsets, axis=1)
        loss = -np.sum(weights[:, 0] * log_p[rows, labels], dtype=float)
        errors = np.exp(log_p, out=log_p)
        errors[rows, labels] -= 1
        gradient = x.T @ (weights * errors) + strength * w
        return loss + strength / 2 * np.sum(w * w, dtype=float), (gradient * steps).ravel()

    linears, w = [], np.zeros((x.shape[1], classes))
    with_bias = np.append(variances, np.float64(len(x)))
    for strength in strengths:
        # About the inverse root of the curvature, so that L-BFGS needs few iterations.
        steps = (0.2 / classes * with_bias[:, None] + strength) ** -0.5
        options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-6}
        start, known = (w / steps).ravel(), (steps, strength)
        found = scipy.optimize.minimize(
            objective, start, known, "L-BFGS-B", jac=True, options=options
        )
        w = found.x.reshape(-1, classes) * steps
        kernel = (axes @ w[:-1]).astype(np.float32)
        bias = (w[-1] - mean @ kernel).astype(np.float32)
        linears.append(Linear(prior.kernel + kernel, prior.bias + bias))
    return linears


def _principal_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Axes along which the rows have a mean square length of 1, and each one's sum of squares."""
    if len(centred) < centred.shape[1]:
        _, singular, axes = np.linalg.svd(centred, full_matrices=False)
        axes, squares = axes.T, singular**2
    else:
        squares, axes = np.linalg.eigh(centred.T @ centred)
    mean_square = max(squares.sum() / len(centred), 1e-12)
    return axes / np.float32(np.sqrt(mean_square)), squares.clip(0) / mean_square
