"""Compares ways to fine-tune at one budget, by two-fold cross-validation on a folder of photos.

    python benchmarks/fine_tuning.py PHOTOS WORKDIR

Each half of the photos trains a model that the other half tests. Finished runs are not repeated.
"""

import argparse
import contextlib
import statistics
import sys
from pathlib import Path

import mdajax
from mdajax.data.imagenet import list_classes

THREE = "trivial_augment,mixup,cutmix"
WAYS = {
    "plain": {"method": "multi_da", "augmentations": "none"},
    "trivial_augment": {"method": "multi_da", "augmentations": "trivial_augment"},
    "baseline1": {"method": "baseline1", "augmentations": THREE},
    "multi_da": {"method": "multi_da", "augmentations": THREE},
}


def link_fold(photos, folder, fold):
    for name, own in list_classes(photos):
        for i, path in enumerate(map(Path, own.images())):
            link = folder / ("train", "test")[(i + fold) % 2] / name / f"{i}{path.suffix}"
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(path.resolve())
    return folder


def accuracy(args, way, fold):
    config = mdajax.load_config("folder")
    config.update(WAYS[way], seed=fold, epochs=args.epochs, eval_every_steps=0)
    config.data.dir = str(link_fold(args.photos, args.workdir / f"fold{fold}", fold))
    config.data.validation_share = 0.0  # So the first head is the one tested.
    with contextlib.redirect_stdout(sys.stderr):
        return mdajax.train_and_evaluate(config, args.workdir / f"{way}{fold}")["accuracy"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--epochs", type=float, default=20)
    parser.add_argument("--ways", nargs="+", default=list(WAYS), choices=list(WAYS))
    args = parser.parse_args()
    for way in args.ways:
        folds = [accuracy(args, way, fold) for fold in (0, 1)]
        print(
            f"| {way} | {statistics.fmean(folds):.1%} | {folds[0]:.1%}, {folds[1]:.1%} |",
            flush=True,
        )
