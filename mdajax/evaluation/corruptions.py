"""Corruption error (Hendrycks and Dietterich 2019)."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

#: AlexNet's ImageNet-C error on the benchmark's 15 corruptions, averaged over severities.
ALEXNET_ERRORS = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}
USUAL_15 = tuple(ALEXNET_ERRORS)
#: Those in Table III of the multi-DA paper.
PAPERS_13 = tuple(name for name in USUAL_15 if name not in ("brightness", "contrast"))
#: With the four extra ones, which no mean includes.
ALL_19 = (*USUAL_15, "speckle_noise", "gaussian_blur", "spatter", "saturate")


def corruption_scores(errors: Mapping[str, Sequence[float]], *, normalise: bool) -> dict[str, Any]:
    """Sums up each corruption's errors by severity. A mean that lacks a corruption is None."""
    means = {name: fmean(by_severity) for name, by_severity in errors.items()}
    scores = {"errors_by_severity": dict(errors), "errors": means, **_means("mean_error", means)}
    if normalise:
        relative = {name: means[name] / ALEXNET_ERRORS[name] for name in USUAL_15 if name in means}
        scores |= {"normalised_errors": relative, **_means("mce", relative)}
    return scores


def _means(label: str, values: Mapping[str, float]) -> dict[str, float | None]:
    return {
        f"{label}_{len(names)}": fmean(values[n] for n in names)
        if values.keys() >= {*names}
        else None
        for names in (PAPERS_13, USUAL_15)
    }
