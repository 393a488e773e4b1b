"""Write a saved model as one ONNX or StableHLO file."""

import argparse
from collections.abc import Sequence

import mdajax
from mdajax.cli.flags import Parser, add_model_flags, add_output_flag
from mdajax.console import say

_EXAMPLES = """
  mdajax export --model=out --format=onnx --output=model.onnx
  mdajax export --model=out --format=stablehlo --output=model.stablehlo"""


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser(
        "export", __doc__, "--model=DIR --format=FORMAT --output=FILE [options]", _EXAMPLES
    )
    add_model_flags(parser)
    parser.add_argument(
        "--format",
        required=True,
        choices=["onnx", "stablehlo"],
        help="onnx needs the onnx extra; stablehlo opens with jax.export.deserialize",
    )
    add_output_flag(parser, "the file to write", required=True)
    flags = parser.parse(arguments)
    if flags.output.suffix.lower() in {".onnx", ".stablehlo"} - {f".{flags.format}"}:
        parser.error(f"--output ends in {flags.output.suffix}, but --format is {flags.format}")
    return flags


def run(flags: argparse.Namespace) -> None:
    from mdajax.cli import chosen
    from mdajax.cli.process import keep_no_programs

    keep_no_programs()  # An exported program holds all the weights.
    model = chosen.model(flags)
    difference = mdajax.export_model(model, flags.output, flags.format, force=flags.force)
    height, width = model.framing.size
    say(
        f"Wrote {flags.output}: [batch, {height}, {width}, 3] RGB floats in [0, 1] to"
        f" [batch, {len(model.class_names)}] logits, within {difference:.0e} of the model's."
    )
