"""Times the three-view training of every backbone, and 1 to 5 views, through the command.

python benchmarks/backbones.py --data-dir=DIR
"""

import argparse

from timing import heading, row
from training import time_mdajax

VIEWS = "randaugment", "mixup", "cutmix", "trivial_augment", "augmix"
# Name: image side, shared blocks, batch size.
CASES = {
    "resnet32": (32, 1, 32),
    "densenet40": (32, 1, 32),
    "resnext29_2x32d": (32, 1, 8),
    "preact_resnet18": (64, 1, 2),
    "resnet18": (160, 3, 8),
    "resnet50": (160, 3, 4),
    "resnet_rs50": (160, 3, 4),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--data-dir", default="")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--models", nargs="*", default=list(CASES), choices=list(CASES))
    parser.add_argument("--views", nargs="*", type=int, default=range(1, 6), choices=range(1, 6))
    args = parser.parse_args()
    heading("Backbone", "Side", "Shared", "Batch", "Views a second", "Peak GiB")
    for name in args.models:
        side, shared_blocks, batch_size = CASES[name]
        settings = {"data.image_size": side, "model.shared_blocks": shared_blocks}
        speed, memory = time_mdajax(args, name, batch_size, args.steps, settings)
        row(name, side, shared_blocks, batch_size, f"{speed:,.1f}", f"{memory:.1f}")
    heading("Views of wrn10_2 at batch 64", "Views a second", "Peak GiB")
    for count in args.views:
        settings = {"augmentations": ",".join(VIEWS[:count])}
        speed, memory = time_mdajax(args, "wrn10_2", 64, args.steps, settings)
        row(count, f"{speed:,.0f}", f"{memory:.1f}")
