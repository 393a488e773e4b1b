"""Data sets by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from mdajax.data.cifar import CIFAR10, CIFAR100, load_cifar
from mdajax.data.dataset import Dataset
from mdajax.data.fashion import load_fashion_mini
from mdajax.errors import UserError, unknown_name

_READERS: dict[str, Callable[[Path | None], Dataset]] = {
    "cifar10": partial(load_cifar, CIFAR10),
    "cifar100": partial(load_cifar, CIFAR100),
    "fashion_mini": lambda path: load_fashion_mini(),
}


def load_dataset(name: str, directory: str = "") -> Dataset:
    """Reads the data set `name` from `directory`, or from its usual place if that is empty."""
    if name not in _READERS:
        raise unknown_name("data.name", name, _READERS)
    path = Path(directory).expanduser() if directory else None
    if path and not path.exists():
        raise UserError(f"data.dir={directory} does not exist. Point it at the data set's files.")
    return _READERS[name](path)
