"""Against folders that TFDS itself prepares."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from PIL import Image

from mdajax import UserError, train_and_evaluate
from mdajax.data.records import ArrayRecords
from mdajax.data.sources import load_dataset
from mdajax.data.streams import in_parallel
from tests.support import small_config

tfds.core.utils.gcs_utils._is_gcs_disabled = True


class Greys(tfds.core.GeneratorBasedBuilder):
    """An image's grey level is 50 times its label. Its test split has no labels."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=name) for name in ("small", "photos"))

    def _info(self):
        shape = (12, 16, 1) if self.builder_config.name == "small" else (None, None, 1)
        features = {
            "coarse": tfds.features.ClassLabel(num_classes=1),
            "picture": tfds.features.Image(shape=shape),
            "kind": tfds.features.ClassLabel(names=["black", "dark", "mid"]),
        }
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(features), supervised_keys=("picture", "kind")
        )

    def _split_generators(self, dl_manager):
        counts = {"train": 24, "validation": 7, "test": 3}
        return {split: self._generate_examples(split, count) for split, count in counts.items()}

    def _generate_examples(self, split, count):
        for i in range(count):
            content, width = io.BytesIO(), 16 + i * (self.builder_config.name == "photos")
            Image.new("L", (width, 12), 50 * (i % 3)).save(content, "PNG")
            label = -1 if split == "test" else i % 3
            yield i, {"coarse": 0, "picture": content.getvalue(), "kind": label}


def masked_crc(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def prepare(data_dir, file_format, config="small"):
    """TFDS needs TensorFlow to write TFRecord, so its records are framed again here for that."""
    builder = Greys(data_dir=data_dir, config=config, file_format="array_record")
    offline = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder.download_and_prepare(download_config=offline)
    folder = data_dir / "greys" / config / "1.0.0"
    if file_format == "tfrecord":
        for path in list(folder.glob("*.array_record-*")):
            with path.with_name(path.name.replace("array_record", "tfrecord")).open("wb") as file:
                for record in ArrayRecordReader(str(path)).read_all():
                    length = struct.pack("<Q", len(record))
                    file.write(length + masked_crc(length) + record + masked_crc(record))
            path.unlink()
        info = folder / "dataset_info.json"
        info.write_text(info.read_text().replace("array_record", "tfrecord"))
    return folder


either_format = pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])


@either_format
def test_a_prepared_folder_reads_from_any_level(tmp_path, file_format):
    folder = prepare(tmp_path, file_format)
    for path in tmp_path, tmp_path / "greys", folder:
        dataset = load_dataset("tfds:greys", str(path))
        assert (dataset.class_names, dataset.size) == (("black", "dark", "mid"), (12, 16))
        assert {name: len(s) for name, s in dataset.splits.items()} == {"train": 24, "test": 7}
        pixels = [dataset.train.picture(i).getpixel((0, 0)) for i in range(24)]
        np.testing.assert_array_equal(pixels, 50 * dataset.train.labels[:, None].repeat(3, 1))


@either_format
def test_a_cut_off_or_missing_file_is_named(tmp_path, file_format):
    shard = next(prepare(tmp_path, file_format).glob("*train*00001-of-*"))
    shard.write_bytes(shard.read_bytes()[:500])
    with pytest.raises(UserError, match="damaged or cut off"):
        load_dataset("tfds:greys", str(tmp_path))
    shard.unlink()
    with pytest.raises(UserError, match=f"{shard.name} is missing"):
        load_dataset("tfds:greys", str(tmp_path))


@pytest.mark.parametrize(
    ("name", "missing", "message"),
    [
        ("mnist", "tensorflow_datasets", "'tfds' extra"),
        ("mnist", "tensorflow", "tensorflow extra"),
        ("nonsense", "tensorflow", "no data set 'nonsense'"),
    ],
)
def test_an_unprepared_set_says_what_is_needed(tmp_path, monkeypatch, name, missing, message):
    monkeypatch.setattr("mdajax.data.tfds.find_spec", lambda module: module != missing)
    with pytest.raises(UserError, match=message):
        load_dataset(f"tfds:{name}", str(tmp_path))


@pytest.mark.slow
def test_images_of_many_sizes_stream_through_a_run(tmp_path):
    prepare(tmp_path, "tfrecord", "photos")
    settings = {"data.name": "tfds:greys/photos", "data.image_size": 8, "data.extra_eval_size": 12}
    config = small_config(tmp_path, settings | {"augmentations": "none", "steps": 60})
    result = train_and_evaluate(config, tmp_path / "run")
    assert result["examples_evaluated"] == 7
    assert list(result["accuracy_by_size"]) == ["8", "12"]
    assert result["accuracy"] == 1


def test_many_record_files_are_read_with_few_of_them_open(tmp_path):
    paths = [tmp_path / f"{number}.array_record" for number in range(200)]
    for path in paths:
        writer = ArrayRecordWriter(str(path), "group_size:1")
        writer.write(path.stem.encode())
        writer.close()
    records, before = ArrayRecords(paths), len(list(Path("/dev/fd").iterdir()))
    contents = list(in_parallel(lambda i: records.read(i // 2, 0), range(400)))
    assert contents == [str(i // 2).encode() for i in range(400)]
    assert len(list(Path("/dev/fd").iterdir())) - before < 100
