"""Train a classifier, or resume the run that the same command started."""

from collections.abc import Sequence

import mdajax
from mdajax.cli.flags import Parser, add_config_flags, overridden_config


def run(arguments: Sequence[str]) -> None:
    parser = Parser("train", __doc__, "--config=CONFIG [--workdir=DIR] [--config.FIELD=VALUE ...]")
    parser.add_argument(
        "--workdir", help="the run's folder (default: under runs/, named after the settings)"
    )
    add_config_flags(parser)
    flags = parser.parse(arguments)
    config = overridden_config(flags)
    mdajax.train_and_evaluate(config, flags.workdir)
