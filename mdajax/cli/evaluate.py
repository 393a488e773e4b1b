"""Measure a saved model's accuracy, or its error on corrupted images."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

from mdajax.cli.flags import Parser, add_model_flags, add_output_flag, expanded
from mdajax.console import say
from mdajax.cpu.process import use_every_core
from mdajax.files import write_atomically, write_json
from mdajax.outputs import check_output, check_place

_MAX_IMAGE_SIZE, _MAX_LISTED = 2048, 20


_EXAMPLES = """
  mdajax evaluate --model=out --data=new_photos --report=new.html
  mdajax evaluate --model=out --data=labels.csv --output=scores.json
  mdajax evaluate --model=out --data=ImageNet-C --corruptions"""


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("evaluate", __doc__, "--model=DIR --data=FOLDER [options]", _EXAMPLES)
    add_model_flags(parser)
    parser.add_argument(
        "--data",
        default="",
        help="class folders, a .zip, a table, CIFAR or tiny-ImageNet; its test split if any",
    )
    parser.add_argument("--labels", default="", help="a CSV or TSV table of the files in --data")
    parser.add_argument(
        "--data-name", default="", help="as data.name, for fashion_mini and tfds:NAME"
    )
    parser.add_argument(
        "--corruptions", action="store_true", help="--data is ImageNet-C, CIFAR-10-C or CIFAR-100-C"
    )
    parser.add_argument(
        "--image-size",
        type=int,
        default=0,
        metavar="SIDE",
        help="in pixels (default: the model's own)",
    )
    add_output_flag(parser, "also write the figures to this JSON file")
    parser.add_argument("--report", type=expanded, metavar="FILE", help="also write an HTML report")
    flags = parser.parse(arguments)
    if not flags.data and (flags.corruptions or not (flags.data_name or flags.labels)):
        parser.error("--data is required")
    if (flags.labels or flags.report) and flags.corruptions:
        parser.error("--labels and --report do not go with --corruptions")
    if not 0 <= flags.image_size <= _MAX_IMAGE_SIZE:
        parser.error(f"--image-size must be from 1 to {_MAX_IMAGE_SIZE}")
    return flags


def run(flags: argparse.Namespace) -> None:
    if flags.output:
        check_output(flags.output, _is_scores, force=flags.force)

    use_every_core()
    from mdajax.cli import chosen
    from mdajax.evaluation.saved import evaluate_corruptions, evaluate_model, find_labelled
    from mdajax.reporting.report import evaluation_report, is_report, render

    if flags.report:
        check_output(flags.report, is_report, force=flags.force)
    model = chosen.model(flags)
    source = flags.data, flags.data_name, flags.labels
    data = None if flags.corruptions else find_labelled(model, *source)
    for flag, path in ("--output", flags.output), ("--report", flags.report):
        if path:
            check_place(path, flag, data.locations if data else [flags.data])
    if data:
        scores, answers = evaluate_model(model, data, image_size=flags.image_size)
    else:
        scores = evaluate_corruptions(model, flags.data, image_size=flags.image_size)
    say("\n".join((_accuracy_lines if data else _corruption_lines)(scores)))
    if flags.output:
        write_json(flags.output, scores)
    if flags.report:
        names = flags.model, flags.data or flags.labels or flags.data_name
        write_atomically(flags.report, render(evaluation_report(model, scores, answers, *names)))


def _is_scores(content: bytes) -> bool:
    keys = (b'"examples_evaluated"', b'"notices"'), (b'"errors_by_severity"',)
    return content.startswith(b"{") and any(all(key in content for key in own) for own in keys)


def _accuracy_lines(scores: dict[str, Any]) -> Iterator[str]:
    from mdajax.evaluation.scores import evaluated_images, headline

    yield from scores["notices"]
    yield from headline(scores, evaluated_images(scores))
    yield f"Calibration error {scores['calibration_error']:.3f}"
    measured = sorted((c for c in scores["by_class"] if c["examples"]), key=lambda c: c["recall"])
    yield f"{'Recall':>7}{'Precision':>11}{'Images':>9}  Class, worst first"
    for own in measured[:_MAX_LISTED]:
        precision = "-" if own["precision"] is None else f"{own['precision']:.1%}"
        others = [
            f"{n:,} as {name}" for name, n in own["confusion"].items() if name != own["class"]
        ]
        confused = f" ({', '.join(others[:3])})" if others else ""
        name = (own["class"] + confused).replace("\n", "\\n")
        yield f"{own['recall']:7.1%}{precision:>11}{own['examples']:9,}  {name}"
    if len(measured) > _MAX_LISTED:
        yield f"And {len(measured) - _MAX_LISTED:,} more, which --output and --report give."


def _corruption_lines(scores: dict[str, Any]) -> Iterator[str]:
    normalised = scores.get("normalised_errors")

    def line(label: str, *values: float | None) -> str:
        cells = ["-" if value is None else f"{value:.2%}" for value in values]
        return f"{label:28}{cells[0]:>8}" + (f"{cells[1]:>26}" if normalised is not None else "")

    yield f"{'Corruption':28}{'Error':>8}" + (
        "  Normalised by AlexNet's" * (normalised is not None)
    )
    for name, error in scores["errors"].items():
        yield line(name, error, (normalised or {}).get(name))
    mean = "Mean" if normalised is None else "Mean (mCE)"
    for label, count in ("the paper's", 13), ("the usual", 15):
        values = scores[f"mean_error_{count}"], scores.get(f"mce_{count}")
        yield line(f"{mean}, {label} {count}", *values)
    if scores["mean_error_15"] is None:
        yield "A mean is left out where the data lacks one of its corruptions."
