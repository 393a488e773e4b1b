"""Times the three-view training of every backbone, and 1 to 5 views, through the command.

    python benchmarks/backbones.py --data-dir=DIR

The useful operations a second show whether any backbone is slow for its size.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
from timing import heading, row
from training import time_mdajax

from mdajax.models.backbones import find_backbone
from mdajax.models.networks import MultiHead, Normalization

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


def operations_per_view(name, side, shared_blocks):
    """Three times XLA's count for the forward pass of all three heads."""
    model = MultiHead(find_backbone(name)(100), Normalization((0,), (1,)), 3, shared_blocks)
    images = jax.ShapeDtypeStruct((1, side, side, 3), jnp.float32)
    variables = jax.eval_shape(functools.partial(model.init, jax.random.key(0)), images)
    return 3 * jax.jit(model.apply).lower(variables, images).cost_analysis()["flops"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--data-dir", default="")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--models", nargs="*", default=list(CASES), choices=list(CASES))
    parser.add_argument("--views", nargs="*", type=int, default=range(1, 6), choices=range(1, 6))
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")  # Any accelerator is for the timed process.
    heading("Backbone", "Side", "Shared", "Batch", "Views a second", "GFLOP/s", "Peak GiB")
    for name in args.models:
        side, shared_blocks, batch_size = CASES[name]
        settings = {"data.image_size": side, "model.shared_blocks": shared_blocks}
        speed, memory = time_mdajax(args, name, batch_size, args.steps, settings)
        rate = speed * operations_per_view(name, side, shared_blocks) / 1e9
        row(name, side, shared_blocks, batch_size, f"{speed:,.1f}", f"{rate:,.0f}", f"{memory:.1f}")
    heading("Views of wrn10_2 at batch 64", "Views a second", "Peak GiB")
    for count in args.views:
        settings = {"augmentations": ",".join(VIEWS[:count])}
        speed, memory = time_mdajax(args, "wrn10_2", 64, args.steps, settings)
        row(count, f"{speed:,.0f}", f"{memory:.1f}")
