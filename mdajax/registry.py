"""Things that a config chooses by name: those that ship, and those that a user has added."""

import re
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from mdajax.errors import UserError

Entry = TypeVar("Entry")


class Registry(Mapping[str, Entry], Generic[Entry]):
    """A user may add names, and define them again as a notebook does, but replace none of ours."""

    def __init__(self, shipped: Mapping[str, Entry], reserved: str = "") -> None:
        self._shipped, self._reserved = shipped, reserved
        self.own: dict[str, Entry] = {}

    def add(self, name: str, entry: Entry) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
            raise UserError(f"{name!r} is no name: use a letter, then letters, digits and _.")
        if name in self._shipped or re.fullmatch(self._reserved, name):
            raise UserError(f"{name!r} is one of mdajax's own names. Choose another.")
        self.own[name] = entry

    def __getitem__(self, name: str) -> Entry:
        return self.own[name] if name in self.own else self._shipped[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._shipped, *self.own])

    def __len__(self) -> int:
        return len(self._shipped) + len(self.own)
