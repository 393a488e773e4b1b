"""`report.html`: one page about a finished run, which needs no other file and runs no script."""

import base64
import collections
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from mdajax.config.experiment import Experiment
from mdajax.data.dataset import Examples
from mdajax.evaluation.accuracy import Predictions
from mdajax.evaluation.scores import headline
from mdajax.reporting.grids import encode
from mdajax.reporting.messages import facts
from mdajax.reporting.metrics import read_metrics
from mdajax.reporting.views import picture_views
from mdajax.training.state import TrainState

_MISTAKES, _PAIRS, _THUMBNAIL_SIDE = 24, 15, 200
_MAX_CLASSES_IN_MATRIX = 25


@dataclasses.dataclass(frozen=True)
class Report:
    """What the page shows. `answers` and `confidences` are the exported head's, on `examples`."""

    title: str
    headline: Sequence[str]
    facts: Mapping[str, str]
    notices: Sequence[str]
    result: Mapping[str, Any]
    metrics: Sequence[Mapping[str, Any]]
    watched_split: str
    views_png: bytes
    class_names: Sequence[str]
    data_folder: str
    examples: Examples
    answers: np.ndarray
    confidences: np.ndarray


class _ClassRow(NamedTuple):
    accuracy: float
    number: int
    right: int
    total: int
    taken_for: int | None


def report_of(
    experiment: Experiment,
    state: TrainState,
    result: Mapping[str, Any],
    predictions: Predictions,
    folder: Path,
) -> Report:
    config, dataset = experiment.config, experiment.dataset
    data_folder = Path(config.data.dir).expanduser()
    data_title = data_folder.absolute().name if config.data.name == "folder" else config.data.name
    return Report(
        title=f"{config.model.name} on {data_title}",
        headline=headline(result, f"{result['split']} images"),
        facts=facts(experiment),
        notices=dataset.notices,
        result=result,
        metrics=read_metrics(folder),
        watched_split=experiment.watched_split,
        views_png=picture_views(experiment, state.augmenters),
        class_names=dataset.class_names,
        data_folder=str(data_folder),
        examples=dataset.splits[result["split"]],
        answers=predictions.classes[:, result["head"]],
        confidences=predictions.confidences[:, result["head"]],
    )


def render(report: Report) -> bytes:
    """The page. Every name on it is escaped."""
    from mdajax.reporting import charts  # Not before training, which Matplotlib would delay.

    labels, answers, count = report.examples.labels, report.answers, len(report.class_names)
    pairs = collections.Counter(zip(labels.tolist(), answers.tolist(), strict=True))
    confused = [(pair, n) for pair, n in pairs.most_common() if pair[0] != pair[1]]
    curves = charts.curves(report.metrics, report.result["head_names"], report.watched_split)
    is_tabled = count <= _MAX_CLASSES_IN_MATRIX
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("mdajax.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters |= {"percent": "{:.1%}".format, "commas": "{:,}".format, "embedded": _embedded}
    page = pages.get_template("report.html.jinja").render(
        vars(report),
        curves=curves,
        other_curves=charts.other_curves(report.metrics, report.result["head_names"]),
        totals=np.bincount(labels, minlength=count).tolist(),
        classes=_class_rows(labels, pairs, {true: given for (true, given), _ in confused[::-1]}),
        pairs=pairs,
        confused=confused[:_PAIRS],
        confusion_map=None if is_tabled else charts.confusion_map(labels, answers, count),
        mistakes=_mistakes(report),
    )
    return page.encode(errors="backslashreplace")  # A file's name need not be valid Unicode.


def _class_rows(
    labels: np.ndarray, pairs: Mapping[tuple[int, int], int], taken_for: Mapping[int, int]
) -> list[_ClassRow]:
    """The classes that have examples, worst first."""
    totals = collections.Counter(labels.tolist()).items()
    return sorted(
        _ClassRow(pairs[c, c] / n, c, pairs[c, c], n, taken_for.get(c)) for c, n in totals
    )


def _mistakes(report: Report) -> list[dict[str, Any]]:
    wrong = np.flatnonzero(report.answers != report.examples.labels)
    return [
        {
            "picture": _thumbnail(report.examples.picture(row, _THUMBNAIL_SIDE)),
            "source": report.examples.name(row).removeprefix(report.data_folder + os.sep),
            "label": report.class_names[report.examples.labels[row]],
            "answer": report.class_names[report.answers[row]],
            "confidence": report.confidences[row],
        }
        for row in wrong[np.argsort(-report.confidences[wrong], kind="stable")[:_MISTAKES]]
    ]


def _thumbnail(picture: Image.Image) -> bytes:
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return encode(picture, "JPEG")


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
