"""Compares the photo recipe with ways to train more of the network, on held-out photos.

    python benchmarks/fine_tuning.py SET ... --workdir=DIR

Each SET has `train` and `val` folders of class folders. Finished runs are not repeated.
"""

import argparse
import contextlib
import sys
from pathlib import Path

from timing import heading, row

import mdajax

THREE = "trivial_augment,mixup,cutmix"
LAST_BLOCK = {"model.frozen_blocks": 11, "model.shared_blocks": 11, "model.cached_views": 1}
WAYS = {
    "probe": {},
    "last_block": LAST_BLOCK | {"augmentations": "trivial_augment", "model.cached_views": 3},
    "multi_da": LAST_BLOCK | {"augmentations": THREE},
    "full": {"model.frozen_blocks": -1},
}


def figures(photos, way, workdir):
    config = mdajax.load_config("folder")
    config.update_from_flattened_dict(WAYS[way] | {"data.dir": str(photos), "eval_every_steps": 0})
    with contextlib.redirect_stdout(sys.stderr):
        result = mdajax.train_and_evaluate(config, workdir / photos.name / way)
    return f"{result['accuracy']:.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--ways", nargs="+", default=list(WAYS), choices=list(WAYS))
    args = parser.parse_args()
    mdajax.use_every_core()
    heading("Way", *(photos.name for photos in args.sets))
    for way in args.ways:
        row(way, *(figures(photos, way, args.workdir) for photos in args.sets))
