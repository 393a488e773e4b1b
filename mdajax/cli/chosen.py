"""The config or the model that parsed flags name."""

import argparse
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict

from mdajax.config.fields import all_settings, changed, parse_field, to_fields
from mdajax.config.files import load_config
from mdajax.inference.heads import load_model
from mdajax.inference.saved_model import SavedModel


def model(flags: argparse.Namespace) -> SavedModel:
    if flags.config:
        load_config(flags.config)  # It registers the backbone.
    return load_model(flags.model, head=flags.head)


def config(flags: argparse.Namespace, name: str | None, **first: Any) -> ConfigDict:
    """The recipe of that name, with `first` and then the flags' overrides."""
    base = load_config(name) if name else {}  # The parts that it registers bring fields.
    return changed(base, first | overrides(flags))


def overrides(flags: argparse.Namespace) -> dict[str, Any]:
    """The fields that `--config.FIELD` flags set."""
    return {name: parse_field(name, text) for name, text in flags.fields.items()}


def field_lines(config: ConfigDict) -> Iterator[str]:
    """Each field as its flag would set it, and what it means."""
    values = to_fields(config)
    for name, setting in all_settings().items():
        value = str(values[name]).lower() if isinstance(values[name], bool) else values[name]
        choices = f" One of {', '.join(setting.choices)}." if setting.choices else ""
        yield f"{f'--config.{name}={value}':48} {setting.help}{choices}".rstrip()
