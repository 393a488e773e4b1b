"""Classify image files with a saved model, and write the answers as CSV."""

import argparse
import io
import sys
from collections.abc import Iterable, Iterator, Sequence

from mdajax.cli.flags import Parser, add_model_flags, add_output_flag, expanded
from mdajax.console import progress_bar, say
from mdajax.cpu.process import use_every_core
from mdajax.errors import RunFailed, UserError
from mdajax.files import write_atomically
from mdajax.outputs import check_output

_EXAMPLES = """
  mdajax predict --model=out photo.jpg
  mdajax predict --model=out --top-k=3 --output=answers.csv new_photos/
  mdajax predict --model=out --explain=maps new_photos/"""


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("predict", __doc__, "--model=DIR [options] FILE_OR_FOLDER ...", _EXAMPLES)
    parser.add_argument("paths", nargs="+", metavar="FILE_OR_FOLDER", help="searched at any depth")
    add_model_flags(parser)
    add_output_flag(parser, "for path,class,probability,unfamiliar (default: standard output)")
    parser.add_argument(
        "--top-k",
        "--top_k",
        type=int,
        default=1,
        metavar="K",
        help="rows for each file, best first (default: 1)",
    )
    parser.add_argument(
        "--explain", type=expanded, metavar="DIR", help="also write a heat map for each photo there"
    )
    flags = parser.parse(arguments)
    if flags.top_k < 1:
        parser.error("--top-k must be at least 1")
    return flags


def run(flags: argparse.Namespace) -> None:
    use_every_core()
    from mdajax.cli import chosen
    from mdajax.inference.prediction import Prediction, find_sources, is_prediction_csv, write_csv
    from mdajax.reporting.heat_maps import heat_map_paths, write_heat_map

    (files, notices, locations), skipped = find_sources(flags.paths), []
    if flags.output:
        check_output(flags.output, is_prediction_csv, locations, force=flags.force)
    elif not sys.stdout:
        raise UserError("Standard output is closed. Give --output.")
    maps = heat_map_paths(files, flags.explain, locations, flags.force) if flags.explain else {}
    model = chosen.model(flags)
    if not files:
        raise UserError(f"Found no image in {', '.join(flags.paths)}.")
    for notice in notices:
        say(notice, "stderr")

    unfamiliar: list[str] = []

    def naming_failures(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        for prediction in (
            bar := progress_bar(
                predictions, "Predicting", len(files), unit=" images", leave=False, delay=1
            )
        ):
            if prediction.error:
                skipped.append(prediction.path)
                bar.clear()
                say(f"Skipped {prediction.path}: {prediction.error}", "stderr")
            elif maps:
                write_heat_map(model, prediction, maps[prediction.path])
            unfamiliar.extend([prediction.path] * bool(prediction.unfamiliar))
            yield prediction

    table = io.StringIO()
    write_csv(naming_failures(model.stream_predictions(files, top_k=flags.top_k)), table)
    if len(skipped) == len(files):
        raise UserError("None of the files is a readable image.")
    content = table.getvalue().encode(errors="surrogateescape")  # Paths keep their own bytes.
    if flags.output:
        write_atomically(flags.output, content)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    if unfamiliar:
        say(
            f"{len(unfamiliar):,} of {len(files):,} are unlike all that the model was trained on.",
            "stderr",
        )
    if skipped:
        raise RunFailed(f"Skipped {len(skipped):,} of {len(files):,} files, and wrote the rest.")
