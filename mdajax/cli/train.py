"""Train a classifier, or resume the run that the same command started."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mdajax.cli import finished
from mdajax.cli.flags import COMMON_FIELDS, Parser, add_config_flags, add_force_flag
from mdajax.config.shipped import is_shipped
from mdajax.console import say
from mdajax.cpu.process import usable_cores, use_every_core

_EXAMPLES = """
  mdajax train photos --workdir=out     photos/ has a folder for each class
  mdajax train --config=quickstart      three augmentations, on included data
  mdajax train --config=fast --config.epochs=2    CIFAR-100 in few epochs
  mdajax train --config=cifar           the paper's run, for a GPU or TPU

common settings, each as --config.FIELD=VALUE, and their defaults:
"""
_MIN_CORES_FOR_WORKERS, _MAX_WORKERS = 6, 128


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    flags = (parser := _parser()).parse(arguments)
    if flags.photos is None and not (flags.config or flags.lists_fields):
        parser.error("give a folder of PHOTOS, or --config")
    if flags.photos is not None and "data.dir" in flags.fields:
        parser.error(f"unexpected argument {flags.photos!r} beside --config.data.dir")
    if flags.photos is not None and flags.config and not Path(flags.photos).expanduser().exists():
        parser.error(f"unexpected argument {flags.photos!r}; settings go as --config.FIELD=VALUE")
    return flags


def run(flags: argparse.Namespace) -> None:
    from mdajax.cli import chosen
    from mdajax.config.fields import changed
    from mdajax.reporting.messages import reminder
    from mdajax.runs import driver

    recipe = flags.config or (None if flags.photos is None else "folder")
    config = chosen.config(flags, recipe, **_photo_fields(flags.photos))
    if flags.lists_fields:
        return say("\n".join(chosen.field_lines(config)))
    is_alone = _take_devices(flags)
    if config.data.workers < 0:
        config = changed(config, {"data.workers": _workers()})
    is_pristine = flags.is_own_process and is_alone and is_shipped(recipe or "")
    outcome = driver.run(config, flags.workdir, force=flags.force, is_pristine=is_pristine)
    if is_pristine:
        finished.remember(
            flags, reminder(outcome.result, outcome.folder), outcome.inputs, outcome.folder
        )
    return None


def _photo_fields(photos: str | None) -> dict[str, Any]:
    if photos is None:
        return {}
    field = "data.labels" if photos.lower().endswith((".csv", ".tsv")) else "data.dir"
    return {"data.name": "folder", field: photos}


def _take_devices(flags: argparse.Namespace) -> bool:
    """Says whether this is the run's only host."""
    from mdajax.cli.hosts import join_cluster, join_hosts

    if flags.coordinator or flags.num_processes is not None or flags.process_id is not None:
        join_hosts(flags.coordinator, flags.num_processes, flags.process_id)
    elif flags.distributed:
        join_cluster()
    else:
        use_every_core()
        return True
    return False


def _workers() -> int:
    """A CPU needs its cores to train, and on a few cores threads decode as fast as processes."""
    from mdajax.training import devices

    is_worth_it = devices.platform() != "cpu" and usable_cores() >= _MIN_CORES_FOR_WORKERS
    return min(usable_cores() - 1, _MAX_WORKERS) if is_worth_it else 0


def _parser() -> Parser:
    rows = {"FIELD": ("for PHOTOS", "for --config=cifar"), **COMMON_FIELDS}
    table = "\n".join(f"  {name:25}{photos:26}{cifar}" for name, (photos, cifar) in rows.items())
    usage = "PHOTOS | --config=RECIPE [--config.FIELD=VALUE ...] [options]"
    parser = Parser("train", __doc__, usage, _EXAMPLES + table)
    add = parser.add_argument
    add("photos", nargs="?", metavar="PHOTOS", help="class folders, a .zip, or a CSV of labels")
    add_config_flags(parser, required=False)
    add(
        "--fields",
        action="store_true",
        dest="lists_fields",
        help="list every field with its value in this run, and stop",
    )
    add("--workdir", metavar="DIR", help="the run's folder (default: under runs/)")
    add_force_flag(parser, "resume although code or class names have changed")
    add = parser.add_argument_group("several hosts, each running this command").add_argument
    add("--distributed", action="store_true", help="find the others, on a TPU pod or under Slurm")
    add("--coordinator", metavar="HOST:PORT", help="elsewhere: host 0's address")
    add("--num-processes", type=int, metavar="N", help="with --coordinator: how many hosts")
    add("--process-id", type=int, metavar="I", help="with --coordinator: this one, from 0")
    return parser
