"""Check that this machine trains correctly, and measure how fast."""

import argparse
from collections.abc import Sequence

from mdajax.cli.flags import Parser
from mdajax.console import say
from mdajax.cpu.process import use_every_core
from mdajax.errors import RunFailed

_EXAMPLES = """
  mdajax check      about two minutes, with no download
  mdajax check --config.model.name=wrn28_10 --config.precision=float32

It compares one step of each method with the CPU's, saves and restores a
checkpoint, and times the paper's CIFAR-100 recipe on made-up images.
--config.FIELD=VALUE changes the recipe that is timed."""


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("check", __doc__, "[--config.FIELD=VALUE ...]", _EXAMPLES)
    parser.takes_fields = True
    return parser.parse(arguments)


def run(flags: argparse.Namespace) -> None:
    use_every_core()
    from mdajax.cli import chosen
    from mdajax.runs.check import check_machine

    failed = []
    for finding in check_machine(chosen.config(flags, "cifar")):
        say(f"{finding.topic:14}{finding.text}")
        failed += [] if finding.is_good else [finding.topic]
    if failed:
        raise RunFailed(f"These checks failed: {', '.join(failed)}. Do not trust a run made here.")
    say("All checks passed.")
