"""Telling when a photo is unlike all that a model was trained on.

Its features then point away from every prototype: the mean of a cluster of one class's photos.
"""

import warnings
from typing import NamedTuple

import numpy as np
import scipy

from mdajax.data.splits import learnable

#: The share of new photos of the model's own classes that it may call unfamiliar.
FALSE_ALARMS = 0.035
_PHOTOS_A_PROTOTYPE, _MAX_PROTOTYPES, _MAX_CLUSTERED, _ITERATIONS = 10, 1024, 20_000, 5


class Familiarity(NamedTuple):
    """[K, D] prototypes of unit length, and the greatest cosine distance that is familiar."""

    prototypes: np.ndarray
    limit: float

    def is_unfamiliar(self, features: np.ndarray) -> np.ndarray:
        return distances(self.prototypes, features) > self.limit


def prototypes_of(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """At least one for each class, and a bounded number more."""
    order = np.random.RandomState(0).permutation(len(labels))
    _, counts = np.unique(labels, return_counts=True)
    members = np.split(order[np.argsort(labels[order], kind="stable")], np.cumsum(counts)[:-1])
    most, centres = max(1, _MAX_PROTOTYPES // len(counts)), []
    for rows in members:
        x = _unit(features[rows[: max(_PHOTOS_A_PROTOTYPE, _MAX_CLUSTERED // len(counts))]])
        count = min(max(len(x) // _PHOTOS_A_PROTOTYPE, 1), most)
        with warnings.catch_warnings(action="ignore"):  # Of a cluster that ends up empty.
            found, clusters = scipy.cluster.vq.kmeans2(x, x[:count], _ITERATIONS, minit="matrix")
        # A cluster of one would make an outlier familiar, and keep that photo's own features.
        is_shared = np.bincount(clusters, minlength=count) >= min(2, len(x))
        centres.append(found[is_shared])
    return _unit(np.concatenate(centres))


def distances(prototypes: np.ndarray, features: np.ndarray) -> np.ndarray:
    parts = np.array_split(features, 1 + len(features) // 4096)
    return np.concatenate([1 - (_unit(part) @ prototypes.T).max(1) for part in parts])


def held_out_distances(features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each example's distance from the other folds' prototypes; NaN where they lack its class."""
    found = np.zeros(len(labels), np.float32)
    for own in (folds == fold for fold in np.unique(folds) if np.ptp(folds)):
        found[own] = distances(prototypes_of(features[~own], labels[~own]), features[own])
    return np.where(learnable(labels, folds), found, np.nan)


def limit_of(held_out: np.ndarray) -> float:
    """The conformal quantile of these distances of unseen photos, or of few the greatest."""
    known = np.sort(held_out[~np.isnan(held_out)])
    rank = int(np.ceil((len(known) + 1) * (1 - FALSE_ALARMS)))
    return float(known[min(rank, len(known)) - 1])


def _unit(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
