"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), in the binary or the Python version, packed or not."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mdajax.data.archives import read_files
from mdajax.data.dataset import Dataset, Examples
from mdajax.data.download import download_once
from mdajax.data.pickles import read_pickled_dict
from mdajax.errors import UserError, damaged_file

_PIXELS = 3 * 32 * 32


@dataclasses.dataclass(frozen=True)
class Layout:
    """The names in one published version of a data set."""

    archive: str
    folder: str
    train: tuple[str, ...]
    test: str
    names: str

    @property
    def files(self) -> tuple[str, ...]:
        return *self.train, self.test, self.names


@dataclasses.dataclass(frozen=True)
class Cifar:
    """One of the two data sets. A binary record's label is the last of its `label_bytes`."""

    num_classes: int
    label_bytes: int
    key_prefix: str
    binary: Layout
    python: Layout
    checksum: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    site: str = "https://www.cs.toronto.edu/~kriz/"


_BATCHES = tuple(f"data_batch_{i}" for i in range(1, 6))

CIFAR10 = Cifar(
    num_classes=10,
    label_bytes=1,
    key_prefix="",
    binary=Layout(
        "cifar-10-binary.tar.gz",
        "cifar-10-batches-bin",
        tuple(f"{batch}.bin" for batch in _BATCHES),
        "test_batch.bin",
        "batches.meta.txt",
    ),
    python=Layout(
        "cifar-10-python.tar.gz", "cifar-10-batches-py", _BATCHES, "test_batch", "batches.meta"
    ),
    checksum="sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    mean=(0.4914, 0.4822, 0.4465),
    std=(0.2470, 0.2435, 0.2616),
)
CIFAR100 = Cifar(
    num_classes=100,
    label_bytes=2,
    key_prefix="fine_",
    binary=Layout(
        "cifar-100-binary.tar.gz",
        "cifar-100-binary",
        ("train.bin",),
        "test.bin",
        "fine_label_names.txt",
    ),
    python=Layout("cifar-100-python.tar.gz", "cifar-100-python", ("train",), "test", "meta"),
    checksum="sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    mean=(0.5071, 0.4865, 0.4409),
    std=(0.2673, 0.2564, 0.2762),
)


def load_cifar(cifar: Cifar, path: Path | None) -> Dataset:
    """Reads the folder or archive at or just inside `path`. Downloads it if `path` is None."""
    source = _locate(cifar, path or _download(cifar))
    if not source:
        raise UserError(
            f"Found no CIFAR-{cifar.num_classes} in {path}. Point data.dir at"
            f" {cifar.binary.folder}, {cifar.python.folder}, either's archive or their parent, or"
            " leave it empty to download."
        )
    contents = read_files(source, cifar.binary.files + cifar.python.files)
    layout = max(cifar.binary, cifar.python, key=lambda layout: len(contents.keys() & layout.files))

    def parse(parser: Callable[[Cifar, bytes], Any], name: str) -> Any:
        if name not in contents:
            raise UserError(f"{source} has no {name}. Check data.name, or get the data again.")
        try:
            return parser(cifar, contents.pop(name))
        except (ValueError, KeyError, TypeError) as error:
            raise damaged_file(source / name, error) from error

    is_binary = layout is cifar.binary
    records = _binary_records if is_binary else _pickled_records
    parts = {name: parse(records, name) for name in (*layout.train, layout.test)}
    _check_counts({name: len(labels) for name, (_, labels) in parts.items()}, layout, source)
    return Dataset(
        splits={
            "train": _join([parts[name] for name in layout.train]),
            "test": _join([parts[layout.test]]),
        },
        class_names=parse(_text_names if is_binary else _pickled_names, layout.names),
        size=(32, 32),
        mean=cifar.mean,
        std=cifar.std,
        locations=(source,),
    )


def find_cifar(path: Path, num_classes: int) -> Cifar | None:
    """Whichever CIFAR lies at or just inside `path`; of both, the one with `num_classes`."""
    both = sorted([CIFAR10, CIFAR100], key=lambda cifar: cifar.num_classes != num_classes)
    return next((cifar for cifar in both if _locate(cifar, path)), None)


def _download(cifar: Cifar) -> Path:
    def unpack(archive: Path, folder: Path) -> None:
        for name, content in read_files(archive, cifar.binary.files).items():
            (folder / name).write_bytes(content)

    url = cifar.site + cifar.binary.archive
    return download_once(url, cifar.checksum, cifar.binary.folder, unpack)


def _locate(cifar: Cifar, path: Path) -> Path | None:
    """The unpacked folder if there is one, else the archive."""
    layouts = cifar.binary, cifar.python
    for layout in layouts:
        for folder in path / layout.folder, path:
            if any((folder / name).is_file() for name in layout.files):
                return folder
    archives = path, *(path / layout.archive for layout in layouts)
    return next((archive for archive in archives if archive.is_file()), None)


def _check_counts(counts: dict[str, int], layout: Layout, source: Path) -> None:
    """Finds a file cut off between two records. A miniature, with every file small, may pass."""
    full = dict.fromkeys(layout.train, 50_000 // len(layout.train)) | {layout.test: 10_000}
    short = [name for name in counts if counts[name] < full[name]]
    if 0 < len(short) < len(counts):
        raise damaged_file(source / short[0], f"{counts[short[0]]:,} of {full[short[0]]:,} images")


def _binary_records(cifar: Cifar, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    size = cifar.label_bytes + _PIXELS
    if not content or len(content) % size:
        raise ValueError(f"{len(content):,} bytes are not a whole number of {size:,}-byte records")
    records = np.frombuffer(content, np.uint8).reshape(-1, size)
    return records[:, cifar.label_bytes :], records[:, cifar.label_bytes - 1]


def _pickled_records(cifar: Cifar, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    entries = read_pickled_dict(content)
    pixels = np.asarray(entries["data"])
    labels = np.asarray(entries[f"{cifar.key_prefix}labels"], np.int32).ravel()
    if not labels.size or pixels.dtype != np.uint8 or pixels.shape != (len(labels), _PIXELS):
        raise ValueError(f"it holds {pixels.dtype}{list(pixels.shape)} for {len(labels)} labels")
    return pixels, labels


def _text_names(cifar: Cifar, content: bytes) -> tuple[str, ...]:
    return _names(cifar, content.decode("utf-8-sig").splitlines())


def _pickled_names(cifar: Cifar, content: bytes) -> tuple[str, ...]:
    return _names(cifar, read_pickled_dict(content)[f"{cifar.key_prefix}label_names"])


def _names(cifar: Cifar, lines: Sequence[str]) -> tuple[str, ...]:
    names = tuple(filter(None, map(str.strip, lines)))
    if len(names) != cifar.num_classes:
        raise ValueError(f"it names {len(names)} classes, not {cifar.num_classes}")
    return names


def _join(parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> Examples:
    pixels, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
    planes = pixels.reshape(-1, 3, 32, 32)
    return Examples(np.stack([planes[:, i] for i in range(3)], axis=-1), labels.astype(np.int32))
