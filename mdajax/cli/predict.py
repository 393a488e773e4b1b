"""Classify image files with a saved model, and write the answers as CSV."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence

from mdajax.cli.flags import Parser, add_model_flags, add_output_flag, chosen_model
from mdajax.console import progress_bar, say
from mdajax.cpu.process import use_every_core
from mdajax.errors import RunFailed, UserError
from mdajax.files import write_atomically
from mdajax.outputs import check_output


def run(arguments: Sequence[str]) -> None:
    usage = "--model=DIR/model [--output=FILE.csv] [--top-k=K] FILE_OR_FOLDER ..."
    parser = Parser("predict", __doc__, usage)
    parser.add_argument("paths", nargs="+", metavar="FILE_OR_FOLDER", help="searched at any depth")
    add_model_flags(parser)
    add_output_flag(parser, "for path,class,probability (default: standard output)")
    parser.add_argument(
        "--top-k", "--top_k", type=int, default=1, help="rows for each file, best first"
    )
    flags = parser.parse(arguments)
    if flags.top_k < 1:
        parser.error("--top-k must be at least 1")

    use_every_core()
    from mdajax.inference.prediction import Prediction, find_files, is_prediction_csv, write_csv

    (files, notices, locations), skipped = find_files(flags.paths), []
    if flags.output:
        check_output(flags.output, is_prediction_csv, locations, force=flags.force)
    elif not sys.stdout:
        raise UserError("Standard output is closed. Give --output.")
    model = chosen_model(flags)
    if not files:
        raise UserError(f"Found no image in {', '.join(flags.paths)}.")
    for notice in notices:
        say(notice, "stderr")

    def naming_failures(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        for prediction in (bar := progress_bar(predictions, total=len(files), unit=" images")):
            if prediction.error:
                skipped.append(prediction.path)
                bar.clear()
                say(f"Skipped {prediction.path}: {prediction.error}", "stderr")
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
    if skipped:
        raise RunFailed(f"Skipped {len(skipped):,} of {len(files):,} files, and wrote the rest.")
