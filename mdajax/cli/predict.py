"""Classify image files with a saved model, and write the answers as CSV."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence

from tqdm import tqdm

from mdajax.cli.flags import Parser, add_model_flags, add_output_flag, chosen_model
from mdajax.errors import RunFailed, UserError
from mdajax.files import write_atomically
from mdajax.lanes import use_every_core


def run(arguments: Sequence[str]) -> None:
    usage = "--model=DIR/model [--output=FILE.csv] [--top-k=K] FILE_OR_FOLDER ..."
    parser = Parser("predict", __doc__, usage)
    parser.add_argument("paths", nargs="+", metavar="FILE_OR_FOLDER", help="searched at any depth")
    add_model_flags(parser)
    add_output_flag(parser, ".csv", "for path,class,probability (default: standard output)")
    parser.add_argument(
        "--top-k", "--top_k", type=int, default=1, help="rows for each file, best first"
    )
    flags = parser.parse(arguments)
    if flags.top_k < 1:
        parser.error("--top-k must be at least 1")

    use_every_core()
    from mdajax.inference.prediction import Prediction, find_files, write_csv

    model, files, skipped = chosen_model(flags), find_files(flags.paths), []
    if not files:
        raise UserError(f"Found no image in {', '.join(flags.paths)}.")

    def naming_failures(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        redraw = 0.1 if sys.stderr.isatty() else 10  # A log file keeps every redraw.
        for prediction in tqdm(predictions, total=len(files), unit=" images", mininterval=redraw):
            if prediction.error:
                skipped.append(prediction.path)
                tqdm.write(f"Skipped {prediction.path}: {prediction.error}", sys.stderr)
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
