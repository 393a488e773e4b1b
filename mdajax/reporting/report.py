"""`report.html`: one page about a model, which needs no other file and runs no script."""

import base64
import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from mdajax.config.experiment import Experiment
from mdajax.data.dataset import Examples
from mdajax.errors import UserError
from mdajax.evaluation.audit import Doubt
from mdajax.evaluation.scores import Answers, evaluated_images, headline
from mdajax.inference.saved_model import SavedModel
from mdajax.reporting.advice import advice
from mdajax.reporting.grids import encode
from mdajax.reporting.messages import facts
from mdajax.reporting.metrics import read_metrics
from mdajax.reporting.views import picture_views
from mdajax.training.state import TrainState

_MISTAKES, _EXPLAINED_MISTAKES, _DOUBTS, _PAIRS, _THUMBNAIL_SIDE = 24, 12, 18, 15, 200
_MAX_CLASSES_IN_MATRIX = 25
_MARK = b'<meta name="generator" content="mdajax">'


@dataclasses.dataclass(frozen=True)
class Training:
    """What only a run of steps has to show."""

    metrics: Sequence[Mapping[str, Any]]
    watched_split: str
    views_png: bytes


@dataclasses.dataclass(frozen=True)
class Report:
    """What the page shows. With `model`, its mistakes have heat maps."""

    title: str
    headline: Sequence[str]
    facts: Mapping[str, str]
    notices: Sequence[str]
    result: Mapping[str, Any]
    class_names: Sequence[str]
    data_folder: str
    answers: Answers
    model: SavedModel | None = None
    doubts: Sequence[Doubt] | None = None
    training: Training | None = None


def report_of(
    experiment: Experiment,
    state: TrainState,
    result: Mapping[str, Any],
    model: SavedModel,
    answers: Answers,
    doubts: Sequence[Doubt] | None,
    folder: Path,
) -> Report:
    config, dataset, training = experiment.config, experiment.dataset, None
    data, is_folder = Path(config.data.dir or config.data.labels).expanduser(), doubts is not None
    if config.steps:
        views = picture_views(experiment, state.augmenters)
        training = Training(read_metrics(folder), experiment.watched_split, views)
    return Report(
        title=f"{config.model.name} on {data.absolute().name if is_folder else config.data.name}",
        headline=headline(result, f"{result['split']} images"),
        facts=facts(experiment),
        notices=dataset.notices,
        result=result,
        class_names=dataset.class_names,
        data_folder=str(data),
        answers=answers,
        model=model if is_folder else None,
        doubts=doubts,
        training=training,
    )


def evaluation_report(
    model: SavedModel, figures: Mapping[str, Any], answers: Answers, model_name: str, data: str
) -> Report:
    return Report(
        title=f"{model.architecture} on {Path(data).absolute().name}",
        headline=headline(figures, evaluated_images(figures)),
        facts={"Model": model_name, "Data": data},
        notices=figures["notices"],
        result=figures,
        class_names=model.class_names,
        data_folder=str(Path(data).expanduser()),
        answers=answers,
        model=model,
    )


def render(report: Report) -> bytes:
    """The page. Every name on it is escaped."""
    pairs, by_class = report.answers.pairs, report.result["by_class"]
    confused = [(pair, n) for pair, n in pairs.most_common() if pair[0] != pair[1]]
    measured = [(number, own) for number, own in enumerate(by_class) if own["examples"]]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("mdajax.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters |= {"percent": "{:.1%}".format, "commas": "{:,}".format, "embedded": _embedded}
    page = pages.get_template("report.html.jinja").render(
        vars(report),
        **_charts(report),
        advice=advice(report.result, report.doubts or ()),
        classes=sorted(measured, key=lambda row: row[1]["recall"]),
        taken_for={true: given for (true, given), _ in confused[::-1]},
        pairs=pairs,
        confused=confused[:_PAIRS],
        reliability=list(zip(*report.answers.reliability, strict=True)),
        mistakes=_mistakes(report),
        doubted=[_doubted(report, doubt) for doubt in (report.doubts or ())[:_DOUBTS]],
    )
    return page.encode(errors="backslashreplace")  # A file's name need not be valid Unicode.


def is_report(content: bytes) -> bool:
    return _MARK in content[:512]


def _charts(report: Report) -> dict[str, Any]:
    found: dict[str, Any] = {"curves": None, "other_curves": [], "confusion_map": None}
    count, answers = len(report.class_names), report.answers
    if report.training or count > _MAX_CLASSES_IN_MATRIX:
        from mdajax.reporting import charts  # Matplotlib is slow to import.
    if training := report.training:
        heads = report.result["head_names"]
        found["curves"] = charts.curves(training.metrics, heads, training.watched_split)
        found["other_curves"] = charts.other_curves(training.metrics, heads)
    if count > _MAX_CLASSES_IN_MATRIX:
        found["confusion_map"] = charts.confusion_map(
            answers.examples.labels, answers.classes, count
        )
    return found


def _mistakes(report: Report) -> list[dict[str, Any]]:
    examples, answers, confidences = vars(report.answers).values()
    wrong = np.flatnonzero(answers != examples.labels)
    most = _EXPLAINED_MISTAKES if report.model else _MISTAKES
    return [
        _photo(report, examples, row)
        | {"answer": report.class_names[answers[row]], "confidence": confidences[row]}
        | {"heat": _heat(report.model, examples, row, report.class_names[answers[row]])}
        for row in wrong[np.argsort(-confidences[wrong], kind="stable")[:most]]
    ]


def _heat(model: SavedModel | None, examples: Examples, row: int, answer: str) -> bytes:
    with contextlib.suppress(UserError):  # A user's backbone may have no map.
        if model:
            picture = examples.picture(row, model.framing.min_side)
            return encode(model.explain(picture, answer, side=_THUMBNAIL_SIDE), "JPEG")
    return b""


def _doubted(report: Report, doubt: Doubt) -> dict[str, Any]:
    suggested = "" if doubt.suggested is None else report.class_names[doubt.suggested]
    reason = doubt.reason.replace(f" {report.data_folder}{os.sep}", " ")
    return _photo(report, doubt.examples, doubt.row) | {"suggested": suggested, "reason": reason}


def _photo(report: Report, examples: Examples, row: int) -> dict[str, Any]:
    return {
        "picture": _thumbnail(examples.picture(row, _THUMBNAIL_SIDE)),
        "source": examples.name(row).removeprefix(report.data_folder + os.sep),
        "label": report.class_names[examples.labels[row]],
    }


def _thumbnail(picture: Image.Image) -> bytes:
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return encode(picture, "JPEG")


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
