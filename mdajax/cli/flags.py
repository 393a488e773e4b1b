"""Parsing flags. It imports nothing heavy, and so leaves `--config.FIELD` values as text."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from mdajax.config.shipped import shipped_configs
from mdajax.errors import UserError, did_you_mean

#: The fields that most runs set, with their values in the `folder` and `cifar` recipes.
COMMON_FIELDS = {
    "model.name": ("vit_small_patch14_dinov2", "wrn28_2"),
    "augmentations": ("none", "randaugment,mixup,cutmix"),
    "epochs": ("0 (last layer only)", "600"),
    "batch_size": ("32", "128"),
    "optimizer.learning_rate": ("0.001", "0.1"),
    "data.name": ("folder", "cifar100"),
    "data.dir": ("(PHOTOS)", "(downloads it)"),
    "seed": ("0", "0"),
}

_PREFIX = "--config."
# What other training scripts call these fields.
_USUAL_FLAGS = {name: name for name in COMMON_FIELDS} | {
    "model": "model.name",
    "lr": "optimizer.learning_rate",
    "learning_rate": "optimizer.learning_rate",
    "dataset": "data.name",
    "data_dir": "data.dir",
}
_Formatter = partial(argparse.RawDescriptionHelpFormatter, max_help_position=24)


class Parser(argparse.ArgumentParser):
    """Raises a one-line error where argparse would print its usage and exit."""

    def __init__(self, command: str, summary: str | None, usage: str, examples: str) -> None:
        prog, description = f"mdajax {command}", f"{summary}\n\nexamples:{examples}"
        super().__init__(
            prog, f"{prog} {usage}", description, formatter_class=_Formatter, allow_abbrev=False
        )
        self.takes_fields = False

    def error(self, message: str) -> NoReturn:
        end = "" if message.endswith("? ") else ". "
        raise UserError(f"{message[0].upper()}{message[1:]}{end}See {self.prog} --help.")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        """`fields` has the text of each `--config.FIELD`, or None where it has no value."""
        names = [word.partition("=")[0] for word in arguments]
        fields = [n for n in dict.fromkeys(names) if n.startswith(_PREFIX) and self.takes_fields]
        for name in fields:
            self.add_argument(
                name, dest=name, nargs="?", default=argparse.SUPPRESS, help=argparse.SUPPRESS
            )
        # Before argparse does, which would first miss the required flag that was meant.
        for name in names[: names.index("--") if "--" in names else None]:
            if name.startswith("--") and name not in self._option_string_actions:
                self._refuse(arguments[names.index(name)])
        flags, strays = self.parse_known_intermixed_args(arguments)
        for stray in strays:
            self._refuse(stray)
        given = vars(flags)
        flags.fields = {n.removeprefix(_PREFIX): given.pop(n) for n in fields if n in given}
        return flags

    def _refuse(self, word: str) -> NoReturn:
        name, flags = word.partition("=")[0], self._option_string_actions
        hint = did_you_mean(name, flags, cutoff=0.75) if name.startswith("-") else ""
        if self.takes_fields and (field := _USUAL_FLAGS.get(name.lstrip("-").replace("-", "_"))):
            hint = f"Did you mean {_PREFIX + field!r}? "
        advice = "; settings go as --config.FIELD=VALUE" * self.takes_fields
        self.error(f"unexpected argument {word!r}{f'. {hint}' if hint else advice}")


def add_model_flags(parser: Parser) -> None:
    """Adds `--model`, for `chosen.model` to read."""
    add = parser.add_argument
    add("--model", required=True, metavar="DIR", help="a finished run's folder, or its model/")
    add("--head", help="another of the run's heads, by number or name, or ensemble")
    add("--config", metavar="FILE", help="for a backbone of your own: the file that registers it")


def add_output_flag(parser: Parser, help: str, *, required: bool = False) -> None:
    """Adds `--output` and `--force`, for `outputs.check_output`."""
    parser.add_argument("--output", type=expanded, required=required, metavar="FILE", help=help)
    add_force_flag(parser, "replace a file that is not this command's own kind of output")


def add_force_flag(parser: Parser, help: str) -> None:
    parser.add_argument("--force", action="store_true", help=help)


def expanded(text: str) -> Path:
    return Path(text).expanduser()


def add_config_flags(parser: Parser, *, required: bool = True) -> None:
    """Adds `--config`, and lets `--config.FIELD` override its fields."""
    names = ", ".join(shipped_configs())
    parser.add_argument(
        "--config", required=required, metavar="RECIPE", help=f"a config file, or one of: {names}"
    )
    parser.takes_fields = True
