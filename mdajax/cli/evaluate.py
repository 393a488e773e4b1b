"""Measure a saved model's accuracy, or its error on corrupted images."""

from collections.abc import Iterator, Sequence
from typing import Any

from mdajax.cli.flags import Parser, add_model_flags, add_output_flag, chosen_model
from mdajax.files import write_json
from mdajax.lanes import use_every_core

_MAX_IMAGE_SIZE = 2048


def run(arguments: Sequence[str]) -> None:
    parser = Parser("evaluate", __doc__, "--model=DIR/model --data=FOLDER [--corruptions]")
    add_model_flags(parser)
    parser.add_argument(
        "--data", default="", help="class folders, CIFAR or tiny-ImageNet; its test split if any"
    )
    parser.add_argument(
        "--data-name", default="", help="as data.name, for fashion_mini and tfds:NAME"
    )
    parser.add_argument(
        "--corruptions", action="store_true", help="--data is ImageNet-C, CIFAR-10-C or CIFAR-100-C"
    )
    parser.add_argument("--image-size", type=int, default=0, help="evaluate at this side instead")
    add_output_flag(parser, ".json", "also write the figures to this JSON file")
    flags = parser.parse(arguments)
    if not flags.data and (flags.corruptions or not flags.data_name):
        parser.error("--data is required")
    if not 0 <= flags.image_size <= _MAX_IMAGE_SIZE:
        parser.error(f"--image-size must be from 1 to {_MAX_IMAGE_SIZE}")

    use_every_core()
    from mdajax.evaluation.saved import evaluate_corruptions, evaluate_model

    model = chosen_model(flags)
    if flags.corruptions:
        scores = evaluate_corruptions(model, flags.data, image_size=flags.image_size)
    else:
        scores = evaluate_model(
            model, flags.data, data_name=flags.data_name, image_size=flags.image_size
        )
    print(*(_corruption_lines if flags.corruptions else _accuracy_lines)(scores), sep="\n")
    if flags.output:
        write_json(flags.output, scores)


def _accuracy_lines(scores: dict[str, Any]) -> Iterator[str]:
    yield from scores["notices"]
    split = "" if scores["split"] == "all" else f" {scores['split']}"
    (height, width), (low, high) = scores["image_size"], scores["accuracy_interval"]
    yield (
        f"Accuracy {scores['accuracy']:.2%} on {scores['examples_evaluated']:,}{split} images"
        f" at {height} x {width} (95% interval: {low:.1%} to {high:.1%})"
    )
    if scores["split"] == "all":
        yield "That is every image there, so it includes any that the model was trained on."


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
