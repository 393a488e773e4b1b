"""Times each data source from the start of a process to 20 batches of three views, at two sizes.

    python benchmarks/sources.py PHOTOS --data-dir=CIFAR_DIR

The ImageNet, tiny-ImageNet and TFDS sets are made up from PHOTOS, in their published layouts.
"""

import argparse
import contextlib
import itertools
import tempfile
from pathlib import Path

import tensorflow_datasets as tfds
from PIL import Image
from timing import heading, row, time_process

tfds.core.utils.gcs_utils._is_gcs_disabled = True
tfds.disable_progress_bar()

CLASSES = [f"n{number:08}" for number in range(200)]
PROGRAM = """
import sys, mdajax
from mdajax.runs.build import build_experiment
from mdajax.training.feed import training_batches
config = mdajax.load_config("cifar")
config.update(data={"name": sys.argv[1], "dir": sys.argv[2]})
experiment = build_experiment(config)
train = experiment.dataset.train
for batch in training_batches(train, experiment.crop, experiment.order, range(20), 1):
    batch.images.block_until_ready()
"""


def write_classes(folder, files, count):
    for number, name, file in zip(range(count), itertools.cycle(CLASSES), itertools.cycle(files)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / f"{number}.JPEG").symlink_to(file)


def write_imagenet(folder, files, count):
    write_classes(folder / "train", files, count)
    write_classes(folder / "val", files, len(CLASSES))


def write_tiny_imagenet(folder, files, count):
    write_imagenet(folder, files, count)
    (folder / "wnids.txt").write_text("\n".join(CLASSES))
    lines = (f"{number}.JPEG\t{name}\n" for number, name in enumerate(CLASSES))
    (folder / "val/val_annotations.txt").write_text("".join(lines))


def write_tfds(folder, files, count):
    contents = [file.read_bytes() for file in files]

    class MadeUp(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(64, 64, 3)),
                "label": tfds.features.ClassLabel(names=CLASSES),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples(count), "test": self._generate_examples(200)}

        def _generate_examples(self, count):
            for number, content in zip(range(count), itertools.cycle(contents)):
                yield number, {"image": content, "label": number % len(CLASSES)}

    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    builder = MadeUp(data_dir=folder, file_format="array_record")
    with contextlib.redirect_stdout(None):
        builder.download_and_prepare(download_config=offline)


def time_source(name, folder, label):
    with tempfile.TemporaryDirectory() as cache:
        seconds, memory = time_process("-c", PROGRAM, name, folder, XDG_CACHE_HOME=cache)
    row(f"`{name}`", label, f"{seconds:.1f}", f"{memory:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--data-dir", default="")
    parser.add_argument("--counts", nargs="+", type=int, default=[10_000, 100_000])
    args = parser.parse_args()
    heading("`data.name`", "Images", "Seconds", "Peak GiB")
    for name, folder in ("fashion_mini", ""), ("cifar100", args.data_dir), ("folder", args.photos):
        time_source(name, folder, "All")
    with tempfile.TemporaryDirectory() as root:
        photos = sorted(args.photos.resolve().glob("*/*.jpg"))
        small = [Path(root, f"{number}.jpg") for number in range(len(photos))]
        for photo, path in zip(photos, small, strict=True):
            Image.open(photo).convert("RGB").resize((64, 64)).save(path)
        sources = {
            "imagenet2012": (write_imagenet, photos),
            "tiny_imagenet": (write_tiny_imagenet, small),
            "tfds:made_up": (write_tfds, small),
        }
        for (name, (write, files)), count in itertools.product(sources.items(), args.counts):
            with tempfile.TemporaryDirectory() as folder:
                write(Path(folder), files, count)
                time_source(name, folder, f"{count:,}")
