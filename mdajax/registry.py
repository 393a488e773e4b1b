"""Parts that a config chooses by name, and the config fields that their options become."""

import dataclasses
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from mdajax.errors import UserError, unknown_name

INT32_MAX, FLOAT_MAX = 2**31 - 1, sys.float_info.max


@dataclasses.dataclass(frozen=True)
class Setting:
    """One field. Its type is that of its default. An `incidental` one cannot change the result."""

    default: Any
    help: str = ""
    low: float = 0
    high: float = INT32_MAX
    choices: tuple[str, ...] = ()
    incidental: bool = False


@dataclasses.dataclass(frozen=True)
class Part:
    """What was registered, and its options. `mixes` marks an augmentation that mixes examples."""

    value: Any
    options: Mapping[str, Setting]
    is_shipped: bool
    mixes: bool = False

    def build(self, options: Mapping[str, Any], **known: Any) -> Any:
        """The part with its options, and with any of the `known` values that it names.

        A function that then needs no more arguments makes the part, and so is called.
        """
        if not callable(self.value):
            return self.value
        # A default stays out of the call, in which `jax.jit` would trace it.
        given = {k: value for k, value in options.items() if value != self.options[k].default}
        others = {name: value for name, value in known.items() if name not in options}
        function = partial(with_known(self.value, **others), **given)
        return function if _needs_arguments(function) else function()


class Registry(Mapping[str, Part]):
    """A user may add names, and define them again as a notebook does, but replace none of ours."""

    def __init__(self, field: str, reserved: str = "") -> None:
        self.field, self._reserved, self._parts = field, reserved, dict[str, Part]()

    def add(
        self,
        name: str,
        value: Any,
        options: Mapping[str, Setting] | None = None,
        *,
        is_shipped: bool = False,
        mixes: bool = False,
    ) -> None:
        """`options` are by default the keyword-only arguments that have a default."""
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
            raise UserError(f"{name!r} is no name: use a letter, then letters, digits and _.")
        if (name in self and self[name].is_shipped) or re.fullmatch(self._reserved, name):
            raise UserError(f"{name!r} is one of mdajax's own names. Choose another.")
        options = _keyword_options(value) if options is None else options
        self._parts[name] = Part(value, options, is_shipped, mixes)

    def find(self, name: str) -> Part:
        if name not in self:
            raise unknown_name(self.field, name, self)
        return self[name]

    def is_users(self, name: str) -> bool:
        return name in self and not self[name].is_shipped

    def __getitem__(self, name: str) -> Part:
        return self._parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)


def with_known(function: Callable[..., Any], **known: Any) -> Callable[..., Any]:
    """The function, given those of the `known` values that it has a parameter for."""
    return partial(function, **{k: v for k, v in known.items() if k in parameters(function)})


def parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters if callable(function) else {}


def default_of(function: Callable[..., Any], name: str) -> Any:
    return parameters(function)[name].default


def _needs_arguments(function: Callable[..., Any]) -> bool:
    own = parameters(function).values()
    return any(p.default is p.empty and p.kind != p.VAR_KEYWORD for p in own)


def _keyword_options(function: Any) -> dict[str, Setting]:
    """Those whose default a command line can spell."""
    return {
        name: Setting(float(p.default) if _is_float(p) else p.default, low=-math.inf, high=math.inf)
        for name, p in parameters(function).items()
        if p.kind == p.KEYWORD_ONLY and is_literal(p.default)
    }


def _is_float(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in (float, "float") and isinstance(parameter.default, int)


def is_literal(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_literal, value))
    return value is None or type(value) in (bool, int, float, str)
