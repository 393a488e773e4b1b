"""Draw a config's augmentations on its own training images, without training."""

from collections.abc import Sequence

import mdajax
from mdajax.cli.flags import Parser, add_config_flags, add_output_flag, overridden_config
from mdajax.files import write_atomically

_MAX_COLUMNS = 64


def run(arguments: Sequence[str]) -> None:
    usage = "--config=CONFIG --output=FILE.png [--config.FIELD=VALUE ...]"
    parser = Parser("preview", __doc__, usage)
    add_output_flag(parser, ".png", "a row of originals, then one for each head", required=True)
    parser.add_argument("--images", type=int, default=8, help="how many to show (default: 8)")
    add_config_flags(parser)
    flags = parser.parse(arguments)
    if not 2 <= flags.images <= _MAX_COLUMNS:
        parser.error(f"--images must be from 2 to {_MAX_COLUMNS}")
    write_atomically(flags.output, mdajax.preview(overridden_config(flags), flags.images))
    print(f"Wrote {flags.output}.")
