"""Draw a config's augmentations on its own training images, without training."""

import argparse
from collections.abc import Sequence
from functools import partial

from mdajax.cli.flags import Parser, add_config_flags, add_output_flag
from mdajax.console import say
from mdajax.files import write_atomically
from mdajax.outputs import check_output

_MAX_COLUMNS = 64
_EXAMPLES = """
  mdajax preview --config=quickstart --output=views.png
  mdajax preview --config=folder --config.data.dir=photos \\
      --config.augmentations=randaugment,mixup --output=views.png"""


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    usage = "--config=RECIPE --output=FILE.png [--config.FIELD=VALUE ...]"
    parser = Parser("preview", __doc__, usage, _EXAMPLES)
    add_output_flag(parser, "a row of originals, then one for each head", required=True)
    parser.add_argument("--images", type=int, default=8, help="how many to show (default: 8)")
    add_config_flags(parser)
    flags = parser.parse(arguments)
    if not 2 <= flags.images <= _MAX_COLUMNS:
        parser.error(f"--images must be from 2 to {_MAX_COLUMNS}")
    return flags


def run(flags: argparse.Namespace) -> None:
    from mdajax.cli import chosen
    from mdajax.reporting.grids import is_png_of
    from mdajax.runs.build import read_data
    from mdajax.runs.plan import checked_config
    from mdajax.runs.preview import preview

    config = checked_config(chosen.config(flags, flags.config))
    dataset = read_data(config)
    check_output(flags.output, partial(is_png_of, "preview"), dataset.locations, force=flags.force)
    write_atomically(flags.output, preview(config, flags.images, dataset=dataset))
    say(f"Wrote {flags.output}.")
