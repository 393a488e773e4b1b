"""Making, checking and flattening configs. A config is never changed in place."""

import ast
import contextlib
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict, FieldReference

from mdajax.config.parts import REGISTRIES
from mdajax.config.settings import SETTINGS
from mdajax.errors import UserError, unknown_name
from mdajax.registry import INT32_MAX, Setting, is_literal, parameters

Fields = Mapping[str, Any]

_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
}

# A config refers to the defaults of a user's parts, so that it follows when a notebook registers a
# part again with others. The default of an option that is gone is None.
_defaults: dict[str, FieldReference] = {}


def all_settings() -> dict[str, Setting]:
    """mdajax's own fields, and those of every registered part."""
    settings = dict(SETTINGS)
    for name, part in (pair for registry in REGISTRIES for pair in registry.items()):
        for option, setting in part.options.items():
            if name in settings or settings.setdefault(f"{name}.{option}", setting) != setting:
                raise UserError(f"The config already has {name}.{option}. Rename that part.")
    for name, default in _defaults.items():
        default.set(settings[name].default if name in settings else None)
    return settings


def default_config() -> ConfigDict:
    """Every field at its default. The config is locked, so a mistyped field is an error."""
    return from_fields({})


def changed(config: ConfigDict | Fields, changes: Fields) -> ConfigDict:
    """A checked copy, with these values by dotted name."""
    return from_fields({**to_fields(config), **changes})


def from_fields(fields: Fields) -> ConfigDict:
    """A checked config from dotted names and values, with defaults for the rest."""
    config, settings = ConfigDict(), all_settings()
    for name, value in fields.items():
        if name not in settings and not (name in _defaults and value is None):
            raise unknown_field(name)
    for name, setting in settings.items():
        value = _checked(name, setting, fields.get(name, setting.default))
        if not setting.help and value == setting.default:
            value = FieldReference(_defaults.setdefault(name, FieldReference(value, object)))
        group, _, leaf = name.rpartition(".")
        if group and group not in config:
            config[group] = ConfigDict()
        (config[group] if group else config)[leaf] = value
    return config.lock()


def to_fields(config: ConfigDict | Fields) -> dict[str, Any]:
    """A nested config's values by dotted name."""
    all_settings()  # Brings the defaults up to date.
    return dict(_flatten(config, ""))


def options_of(config: ConfigDict, name: str, options: Mapping[str, Setting]) -> dict[str, Any]:
    """The values of a part's options."""
    return {option: config[name][option] for option in options}


def parse_field(name: str, text: str | None) -> Any:
    """The value that `text` stands for on a command line. A switch needs none."""
    if name not in (settings := all_settings()):
        raise unknown_field(name)
    kind = type(settings[name].default)
    if text is None:
        if kind is bool:
            return True
        raise UserError(
            f"--config.{name} needs a value, as in --config.{name}={settings[name].default}"
        )
    if kind not in _KINDS:
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval(text)
        return text
    try:
        return {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    except (ValueError, KeyError):
        like = "" if settings[name].help else f", like its default {settings[name].default}"
        raise UserError(f"{name} must be {_KINDS[kind][1]}{like}, got {text!r}.") from None


def unknown_field(name: str) -> UserError:
    part, _, option = name.partition(".")
    if any(option in parameters(own[part].value) for own in REGISTRIES if own.is_users(part)):
        return UserError(f"{name} is no config field. Put it after a * in {part}, with a default.")
    if group := [own for own in all_settings() if own.startswith(f"{name}.")]:
        return UserError(f"{name} is a group of fields. Did you mean {group[0]!r}?")
    return unknown_name("config field", name, all_settings(), "mdajax train --fields lists them.")


def _flatten(config: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _checked(name: str, setting: Setting, value: Any) -> Any:
    kind = type(setting.default)
    if kind not in _KINDS:
        if not is_literal(value):
            raise UserError(f"{name} must be a number, a string, None or a tuple of them.")
        return value
    if not isinstance(value, _KINDS[kind][0]):
        raise UserError(f"{name} must be {_KINDS[kind][1]}, got {value!r}.")
    value = kind(value)
    if setting.choices and value not in setting.choices:
        raise unknown_name(name, value, setting.choices)
    if kind is not str and not setting.low <= value <= setting.high:
        unbounded = setting.high >= INT32_MAX and value < setting.low
        limits = f"at least {setting.low}" if unbounded else f"from {setting.low} to {setting.high}"
        raise UserError(f"{name} must be {limits}, got {value}.")
    return value
