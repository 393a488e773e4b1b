"""Data sets by name."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from mdajax.data.arrays import Arrays, from_arrays
from mdajax.data.cifar import CIFAR10, CIFAR100, load_cifar
from mdajax.data.dataset import Dataset
from mdajax.data.fashion import load_fashion_mini
from mdajax.data.folders import load_folder
from mdajax.data.imagenet import load_imagenet, load_tiny_imagenet
from mdajax.data.splits import GROUPINGS
from mdajax.data.tfds import load_tfds
from mdajax.errors import UserError, did_you_mean, unknown_name
from mdajax.registry import Registry

Reader = Callable[[Path | None], Dataset]

_SHIPPED: dict[str, Reader] = {
    "cifar10": partial(load_cifar, CIFAR10),
    "cifar100": partial(load_cifar, CIFAR100),
    "tiny_imagenet": load_tiny_imagenet,
    "imagenet2012": load_imagenet,
    "folder": load_folder,
    "fashion_mini": lambda path: load_fashion_mini(),
}
READERS = Registry("data.name")
for _name, _reader in _SHIPPED.items():
    READERS.add(_name, _reader, {}, is_shipped=True)


def register_data(
    name: str,
    *,
    train: Arrays,
    validation: Arrays | None = None,
    test: Arrays | None = None,
    class_names: Sequence[str] | None = None,
) -> None:
    """Makes `name` a choice for `data.name`.

    Args:
        train, validation, test: each `(images, labels)`. Images are [M, H, W, 3] or grey
            [M, H, W], as integers up to 255 or floats up to 1; labels are [M] class indices.
        class_names: by default, the indices.
    """
    given = {"train": train, "validation": validation, "test": test}
    dataset = from_arrays({s: own for s, own in given.items() if own is not None}, class_names)
    READERS.add(name, lambda path: dataset)


def find_reader(name: str) -> Reader:
    """The reader of the data set called `name`."""
    if name.startswith("tfds:"):
        return partial(load_tfds, name.removeprefix("tfds:"))
    if name not in READERS:
        raise unknown_name("data.name", name, [*READERS, "tfds:NAME"])
    return READERS[name].value


def data_path(directory: str) -> Path | None:
    """`data.dir` as a path that exists, or None if it is empty."""
    path = Path(directory).expanduser() if directory else None
    if path and not path.exists():
        beside = [str(own) for own in islice(path.parent.glob("*"), 1000)]
        hint = did_you_mean(str(path), beside, cutoff=0.8)
        raise UserError(
            f"{directory} does not exist. {hint or 'Give the folder with the data.'}".strip()
        )
    return path


def table_path(name: str, labels: str) -> Path | None:
    """`data.labels` as a path, or None if it is empty."""
    if labels and name != "folder":
        raise UserError(
            f"A table of labels is for your own photos, but {name} has its own labels. Use"
            f" --config=folder or data.name=folder, or leave out {labels}."
        )
    return Path(labels).expanduser() if labels else None


def load_dataset(
    name: str, directory: str = "", grouping: str = GROUPINGS[0], labels: str = ""
) -> Dataset:
    """Reads the data set `name` from `directory`, or from its usual place if that is empty.

    For `folder`, `labels` may name a CSV or TSV table of files and their classes.
    """
    path, table = data_path(directory), table_path(name, labels)
    return load_folder(path, grouping, table) if name == "folder" else find_reader(name)(path)
