"""Train a classifier, or resume the run that the same command started."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

import mdajax
from mdajax.cli.flags import Parser, add_config_flags, add_force_flag, overridden_config
from mdajax.cli.process import join_cluster, join_hosts
from mdajax.config.fields import changed
from mdajax.config.files import load_config
from mdajax.cpu.process import use_every_core


def run(arguments: Sequence[str]) -> None:
    parser = Parser(
        "train", __doc__, "PHOTOS | --config=CONFIG [--workdir=DIR] [--config.FIELD=VALUE ...]"
    )
    parser.add_argument(
        "photos",
        nargs="?",
        metavar="PHOTOS",
        help="short for --config=folder --config.data.dir=PHOTOS",
    )
    parser.add_argument(
        "--workdir", help="the run's folder (default: under runs/, named after the run)"
    )
    add_force_flag(parser, "go on in --workdir although code or class names have changed")
    hosts = parser.add_argument_group("several hosts, each running this command")
    hosts.add_argument(
        "--distributed", action="store_true", help="find the others, on a TPU pod or under Slurm"
    )
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="elsewhere: host 0's address")
    hosts.add_argument("--num-processes", type=int, help="with --coordinator: how many hosts")
    hosts.add_argument("--process-id", type=int, help="with --coordinator: this one, from 0")
    add_config_flags(parser, required=False)
    flags = parser.parse(arguments)
    config = _config(parser, flags)
    if flags.coordinator or flags.num_processes is not None or flags.process_id is not None:
        join_hosts(flags.coordinator, flags.num_processes, flags.process_id)
    elif flags.distributed:
        join_cluster()
    else:
        use_every_core()
    mdajax.train_and_evaluate(config, flags.workdir, force=flags.force)


def _config(parser: Parser, flags: argparse.Namespace) -> ConfigDict:
    if flags.photos is not None:
        if getattr(flags, "config.data.dir") is not None:
            parser.error(f"unexpected argument {flags.photos!r} beside --config.data.dir")
        if flags.base and not Path(flags.photos).expanduser().exists():
            parser.error(
                f"unexpected argument {flags.photos!r}; settings go as --config.FIELD=VALUE"
            )
        field = "data.labels" if flags.photos.lower().endswith((".csv", ".tsv")) else "data.dir"
        photos = {"data.name": "folder", field: flags.photos}
        flags.base = changed(flags.base or load_config("folder"), photos)
    elif not flags.base:
        parser.error("give a folder of PHOTOS, or --config")
    return overridden_config(flags)
