"""Times each augmentation and the loss as library calls, beside timm, torchvision and PyTorch.

    python benchmarks/functions.py

Each gives new float images. A peer that works on Pillow images is timed on one core and
credited with all of them.
"""

import os
from functools import partial

import jax
import numpy as np
import torch
from PIL import Image
from timing import heading, row, seconds_per_call
from timm.data import Mixup, auto_augment
from timm.data.random_erasing import RandomErasing
from torch_peer import loss_and_fit
from torchvision import transforms

import mdajax

CORES = len(os.sched_getaffinity(0))
NEAREST = {"interpolation": Image.NEAREST}
ON_PICTURES = {
    "randaugment": auto_augment.rand_augment_transform("rand-m5-n2-p1", dict(NEAREST)),
    "trivial_augment": transforms.TrivialAugmentWide(),
    "autoaugment": auto_augment.auto_augment_transform("original", dict(NEAREST)),
    "augmix": auto_augment.augment_and_mix_transform("augmix-m3-w3", dict(NEAREST)),
    "color_jitter": transforms.ColorJitter(0.4, 0.4, 0.4, 0.1),
}
ON_BATCHES = {
    "mixup": Mixup(1, 0, mode="elem", num_classes=100),
    "cutmix": Mixup(0, 1, mode="elem", num_classes=100),
    "random_erasing": lambda images, labels: RandomErasing(device="cpu")(images),
}


def peer_seconds(name, pixels):
    if name in ON_PICTURES:
        transform, some = ON_PICTURES[name], pixels[:128]
        seconds = seconds_per_call(
            lambda: [np.asarray(transform(Image.fromarray(p))) / np.float32(255) for p in some]
        )
        return seconds / len(some) / CORES
    images = torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() / 255
    labels = torch.arange(len(pixels)) % 100
    return seconds_per_call(lambda: ON_BATCHES[name](images.clone(), labels)) / len(pixels)


def augmentation_cell(name, count, side):
    pixels = np.random.RandomState(0).randint(0, 256, (count, side, side, 3), np.uint8)
    batch = jax.device_put(
        (pixels / np.float32(255), np.eye(100, dtype="f4")[np.arange(count) % 100])
    )
    call = partial(getattr(mdajax.augment, name), jax.random.key(0), *batch)
    ours = seconds_per_call(call) / count
    has_peer = name in ON_PICTURES | ON_BATCHES
    return f"{1e6 * ours:,.1f}" + (
        f" ({peer_seconds(name, pixels) / ours:.1f}x)" if has_peer else ""
    )


def loss_cells(count, classes):
    logits = np.random.RandomState(0).randn(3, 3, count, classes).astype("f4")
    inputs = logits, np.full((3, count, classes), 1 / classes, "f4"), np.full(3, 0.5, "f4")

    @jax.jit
    @partial(jax.value_and_grad, has_aux=True)
    def step(logits, labels, beta):
        loss = mdajax.multi_da_loss(logits, labels, beta).sum(0).mean()
        return loss, mdajax.view_fit(logits, labels).mean(1)

    tensors = [torch.tensor(array, requires_grad=array is logits) for array in inputs]
    ours = seconds_per_call(partial(step, *jax.device_put(inputs)))
    theirs = seconds_per_call(lambda: torch.autograd.grad(loss_and_fit(*tensors)[0], tensors[0]))
    return f"{1e3 * ours:.2f}", f"{theirs / ours:.1f}x"


if __name__ == "__main__":
    sizes = (128, 32), (1280, 32), (64, 224)
    heading("Microseconds an image", *(f"{count:,} of {side} pixels" for count, side in sizes))
    for name in *ON_PICTURES, *ON_BATCHES, "cutout", "random_crop", "random_flip":
        row(f"`{name}`", *(augmentation_cell(name, *size) for size in sizes))
    heading("Classes", "Batch", "Loss, gradient and fit, ms", "Against PyTorch")
    for classes, count in (10, 128), (1000, 128), (1000, 1280):
        row(f"{classes:,}", f"{count:,}", *loss_cells(count, classes))
