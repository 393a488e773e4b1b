"""Times the training command to the end of its first step, on folders of many files.

    python benchmarks/folders.py SCRATCH --data-dir=CIFAR_DIR [--baseline=PYTHON]

The files are made in SCRATCH from CIFAR-100: small PNGs, and JPEG mosaics of twelve.
"""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from timing import heading, row
from training import watch_training

import mdajax

KINDS = {
    "32 x 32 PNG": ("quickstart", {"augmentations": "none", "model.name": "wrn10_1"}),
    "192 x 256 JPEG": ("folder", {"model.name": "resnet18", "steps": 100, "probe.enabled": False}),
}


def write_files(folder, kind, count, images):
    draws = np.random.default_rng(0)
    for number in range(count * (not folder.exists())):
        (place := folder / f"class{number % 100}").mkdir(parents=True, exist_ok=True)
        if kind.endswith("PNG"):
            turns, index = divmod(number, len(images))
            Image.fromarray(np.rot90(images[index], turns)).save(place / f"{number}.png")
        else:
            tiles = images[draws.integers(len(images), size=(3, 4))]
            mosaic = Image.fromarray(tiles.swapaxes(1, 2).reshape(96, 128, 3))
            mosaic.resize((256, 192)).save(place / f"{number}.jpg")


def first_step(folder, kind, python, cache):
    (config, settings), start = KINDS[kind], time.perf_counter()
    data = argparse.Namespace(data="folder", data_dir=folder)
    hub = str(Path.home() / ".cache/huggingface")  # The weights stay downloaded.
    options = {"python": python, "XDG_CACHE_HOME": cache, "HF_HOME": hub}
    seconds, memory = watch_training(
        data, settings, lambda rows: rows and time.perf_counter() - start, config, **options
    )
    return f"{seconds:.1f} s, {memory:.2f} GiB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--data-dir", default="")
    parser.add_argument("--counts", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--baseline", metavar="PYTHON", help="one with another mdajax installed")
    args = parser.parse_args()
    images = mdajax.load_dataset("cifar100", args.data_dir).train.images
    pythons = {"mdajax": sys.executable} | ({"Baseline": args.baseline} if args.baseline else {})
    heading("Files", "Count", "Trainer", "Nothing cached", "Second run")
    for kind, count in itertools.product(KINDS, args.counts):
        write_files(folder := args.scratch / f"{kind.split()[-1]}{count}", kind, count, images)
        for name, python in pythons.items():
            with tempfile.TemporaryDirectory() as cache:
                runs = [first_step(folder, kind, python, cache) for _ in range(2)]
            row(kind, f"{count:,}", name, *runs)
