"""Image classification sets from TensorFlow Datasets. Only preparing one needs TensorFlow."""

import hashlib
import io
import re
import zlib
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from mdajax.data.crops import small_size
from mdajax.data.dataset import Dataset, EncodedImages, Examples
from mdajax.data.records import ArrayRecords, Records, TFRecords
from mdajax.data.streams import with_progress
from mdajax.errors import UserError, damaged_file, missing_extra
from mdajax.files import write_atomically

_FORMATS: dict[str, Callable[[list[Path]], Records]] = {
    "tfrecord": TFRecords,
    "array_record": ArrayRecords,
}


def load_tfds(name: str, path: Path | None) -> Dataset:
    """Reads `NAME`, `NAME/CONFIG` or `NAME:1.2.3` from a TFDS folder, preparing it if need be."""
    # TFDS would look anything else, such as `namespace:name`, up on the network.
    if not re.fullmatch(r"[a-z]\w*(/[\w.-]+)?(:\d+\.[\d*]+\.[\d*]+)?", name):
        raise UserError(f"tfds:{name} is not a data set's name. Write it as in tfds:cifar10.")
    if not has_tfds():
        raise missing_extra(f"tfds:{name}", "tfds")
    return read_prepared(find_prepared(name, path) or _prepare(name, path))


def has_tfds() -> bool:
    return bool(find_spec("tensorflow_datasets"))


def find_prepared(name: str, path: Path | None) -> Any:
    """The builder of a prepared set; `path` is a TFDS data folder, or the set's folder in it."""
    import tensorflow_datasets as tfds

    base = re.split("[/:]", name)[0]
    try:
        if path and (path / "dataset_info.json").is_file():
            builder = tfds.builder_from_directory(path)
            if builder.name != base:
                raise UserError(f"{path} holds {builder.name}. Set data.name=tfds:{builder.name}.")
            return builder
        folder = path.parent if path and path.name == base and not (path / base).exists() else path
        options = {"data_dir": str(folder)} if folder else {}
        return tfds.core.read_only_builder.builder_from_files(name, **options)
    except tfds.core.DatasetNotFoundError:
        return None
    except UserError:
        raise
    except Exception as error:  # Its JSON goes through several parsers, each with its own errors.
        raise damaged_file(f"The TFDS metadata of {name} in {path}", _brief(error)) from error


def _prepare(name: str, path: Path | None) -> Any:
    import tensorflow_datasets as tfds

    where = path or "the default TFDS folder"
    if re.split("[/:]", name)[0] not in tfds.list_builders(with_community_datasets=False):
        raise UserError(f"TFDS has no data set {name!r}, and none is prepared in {where}.")
    if not find_spec("tensorflow"):
        raise UserError(
            f"{name} is not prepared in {where}. Point data.dir at a prepared copy, or install"
            " mdajax's tensorflow extra, which prepares it."
        )
    try:
        builder = tfds.builder(name, data_dir=path, try_gcs=False)
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=offline, file_format="tfrecord")
    except Exception as error:  # Each data set's own code runs here.
        raise UserError(
            f"TFDS could not prepare {name} ({_brief(error)}). Put its archive in downloads/manual"
            f" under {where}, or point data.dir at a prepared copy."
        ) from error
    return builder


def read_prepared(builder: Any) -> Dataset:
    """A `test` split without labels is left out, and `validation` is then the test data."""
    info = builder.info
    image_key, label_key = _feature_keys(info)
    if "train" not in info.splits:
        raise UserError(f"{info.name} has no train split, only {', '.join(info.splits)}.")
    present = [split for split in ("train", "validation", "test") if split in info.splits]
    splits = {split: _read_split(info, split, image_key, label_key) for split in present}
    if "test" in splits and np.all(splits["test"].labels == -1):
        del splits["test"]
    if "test" not in splits and "validation" in splits:
        splits["test"] = splits.pop("validation")
    height, width, _ = info.features[image_key].shape
    size = small_size({(height, width)}) if height and width else None
    return Dataset(
        splits, tuple(info.features[label_key].names), size, locations=(Path(info.data_dir),)
    )


def _feature_keys(info: Any) -> tuple[str, str]:
    from tensorflow_datasets import features

    named = dict(info.features.items()) if isinstance(info.features, features.FeaturesDict) else {}
    supervised = [key for key in info.supervised_keys or () if isinstance(key, str)]
    candidates = [*supervised, "image", "label", *named]
    image, label = (
        next((key for key in candidates if isinstance(named.get(key), kind)), None)
        for kind in (features.Image, features.ClassLabel)
    )
    if not image or not label or not named[label].num_classes:
        raise UserError(f"{info.name} has no image with one class label, so it cannot be used.")
    return image, label


def _read_split(info: Any, split: str, image_key: str, label_key: str) -> Examples:
    file_format = info.file_format.value if info.file_format else "tfrecord"
    if file_format not in _FORMATS:
        raise UserError(f"{info.name} is in {file_format} files. Prepare it as tfrecord.")
    paths = [Path(path) for path in info.splits[split].filepaths]
    for path in paths:
        if not path.is_file():
            raise UserError(f"{path} is missing. Prepare or copy {info.name} again.")
    records = _FORMATS[file_format](paths)

    def parse(record: bytes) -> tuple[bytes, int]:
        from tensorflow_datasets.proto.tf_example_generated_pb2 import Example

        fields = Example.FromString(record).features.feature
        return fields[image_key].bytes_list.value[0], fields[label_key].int64_list.value[0]

    index = _index(paths, records, parse, label_key)
    if len(index) != info.splits[split].num_examples:
        raise damaged_file(paths[0].parent, f"its {split} split has only {len(index):,} records")
    images = EncodedImages(
        places=index[:, :2],
        lengths=index[:, 2],
        digests=index[:, 4].astype("<u4"),
        open=lambda place: io.BytesIO(parse(records.read(*place.tolist()))[0]),
        describe=lambda place: f"A record in {paths[place[0]]}",
    )
    return Examples(images, index[:, 3].astype(np.int32))


def _index(paths: list[Path], records: Records, parse: Any, label_key: str) -> np.ndarray:
    """Each record's file, position, image length, label and checksum. Cached, as it reads all."""
    stamps = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    name = hashlib.sha256(repr((stamps, label_key, "crc32")).encode()).hexdigest()
    cached = platformdirs.user_cache_path("mdajax", ensure_exists=True) / f"index-{name}.npy"
    if not cached.exists():
        rows = []
        for file in with_progress(iter(range(len(paths))), len(paths), "Indexing"):
            try:
                for position, record in records.scan(file):
                    image, label = parse(record)
                    rows.append((file, position, len(image), label, zlib.crc32(image)))
            except UserError:
                raise
            except Exception as error:
                raise damaged_file(paths[file], _brief(error)) from error
        content = io.BytesIO()
        np.save(content, np.array(rows, np.int64).reshape(-1, 5))
        write_atomically(cached, content.getvalue())
    return np.load(cached)


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
