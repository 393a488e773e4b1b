"""Parsing flags, with `--config` and its `--config.FIELD` overrides."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ml_collections import ConfigDict

import mdajax
from mdajax.config.fields import all_settings, changed, parse_field, unknown_field
from mdajax.config.files import load_config, shipped_configs
from mdajax.errors import UserError

if TYPE_CHECKING:
    from mdajax.inference.saved_model import SavedModel

_PREFIX = "config."


class Parser(argparse.ArgumentParser):
    """Raises a one-line error where argparse would print its usage and exit."""

    def __init__(self, command: str, description: str | None, usage: str, **options: Any) -> None:
        prog = f"mdajax {command}"
        super().__init__(prog, f"{prog} {usage}", description, allow_abbrev=False, **options)
        self.takes_fields = False

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        """A config file runs first, since the parts that it registers bring flags of their own."""
        early = Parser(self.prog.removeprefix("mdajax "), "", "", add_help=False)
        early.add_argument("--config")
        name = early.parse_known_args(arguments)[0].config
        config = load_config(name) if name else None
        if self.takes_fields:
            _add_field_flags(self)
        flags, strays = self.parse_known_intermixed_args(arguments, argparse.Namespace(base=config))
        for stray in strays:
            if stray.startswith(f"--{_PREFIX}"):
                name = stray.removeprefix(f"--{_PREFIX}").partition("=")[0]
                raise unknown_field(name)
            hint = "; settings go as --config.FIELD=VALUE" if self.takes_fields else ""
            self.error(f"unexpected argument {stray!r}{hint}")
        return flags


def add_model_flags(parser: Parser) -> None:
    """Adds `--model`, for `chosen_model` to read."""
    parser.add_argument("--model", required=True, help="a finished run's model folder")
    parser.add_argument("--head", help="another of the run's heads, by number or name, or ensemble")
    parser.add_argument("--config", help="for a backbone of your own: the file that registers it")


def chosen_model(flags: argparse.Namespace) -> "SavedModel":
    return mdajax.load_model(flags.model, head=flags.head)


def add_output_flag(parser: Parser, help: str, *, required: bool = False) -> None:
    """Adds `--output` and `--force`, for `outputs.check_output`."""
    parser.add_argument("--output", type=expanded, required=required, metavar="FILE", help=help)
    add_force_flag(parser, "replace a file that is not this command's own kind of output")


def add_force_flag(parser: Parser, help: str) -> None:
    parser.add_argument("--force", action="store_true", help=help)


def expanded(text: str) -> Path:
    return Path(text).expanduser()


def add_config_flags(parser: Parser, *, required: bool = True) -> None:
    """Adds `--config` and one override for each field."""
    parser.add_argument(
        "--config",
        required=required,
        help=f"a config file, or one of: {', '.join(shipped_configs())}",
    )
    parser.takes_fields = True


def _add_field_flags(parser: Parser) -> None:
    group = parser.add_argument_group("overrides of the config's fields")
    for name, setting in all_settings().items():
        kind = type(setting.default)
        group.add_argument(
            f"--{_PREFIX}{name}",
            nargs="?" if kind is bool else None,
            const="true" if kind is bool else None,
            metavar="|".join(setting.choices) or kind.__name__.upper(),
            help=(setting.help or f"By default {setting.default!r}.").replace("%", "%%"),
        )


def overrides(flags: argparse.Namespace) -> dict[str, Any]:
    """The fields that `--config.FIELD` flags set."""
    texts = {k.removeprefix(_PREFIX): v for k, v in vars(flags).items() if k.startswith(_PREFIX)}
    return {name: parse_field(name, text) for name, text in texts.items() if text is not None}


def overridden_config(flags: argparse.Namespace) -> ConfigDict:
    """The config that the flags from `add_config_flags` describe."""
    return changed(flags.base, overrides(flags))
