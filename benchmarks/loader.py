"""Times the streaming loader beside PyTorch's DataLoader on a folder of photos.

    python benchmarks/loader.py PHOTOS

Both decode each photo once and make a bicubic random resized crop of it for each view.
"""

import argparse
import itertools
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
from timing import heading, row

from mdajax.cpu.process import usable_cores
from mdajax.data.crops import CropSpec
from mdajax.data.imagenet import list_classes, unread_files
from mdajax.data.order import Order
from mdajax.data.streams import training_crops

WARM_UP = 4


def mdajax_batches(args, views, workers):
    classes = list_classes(args.photos)
    examples = unread_files(classes, [name for name, _ in classes])  # With no cache of pictures.
    return training_crops(
        examples,
        CropSpec((args.size, args.size), 0.875, 0.08),
        order=Order(examples.labels, args.batch_size, 0, [0] * views),
        share=range(args.batch_size),
        steps=range(WARM_UP + args.steps),
        workers=workers,
    )


def pytorch_batches(args, views, workers):
    import torch  # Here, as our workers import this file.
    from torchvision import datasets, transforms

    crop = transforms.RandomResizedCrop(
        args.size, interpolation=transforms.InterpolationMode.BICUBIC
    )
    photos = datasets.ImageFolder(
        args.photos, lambda picture: np.array([np.asarray(crop(picture)) for _ in range(views)])
    )
    count = (WARM_UP + args.steps) * args.batch_size
    sampler = torch.utils.data.RandomSampler(photos, num_samples=count)
    options = {"num_workers": workers or usable_cores(), "multiprocessing_context": "fork"}
    return iter(torch.utils.data.DataLoader(photos, args.batch_size, sampler=sampler, **options))


def photos_per_second(args, batches):
    for _ in range(WARM_UP):
        next(batches)
    start = time.perf_counter()
    timed = itertools.islice(batches, args.steps)  # Not to its end, where the workers shut down.
    return sum(args.batch_size for _ in timed) / (time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    heading("Views", "Workers", "mdajax, photos a second", "DataLoader", "Ratio")
    for views, workers in itertools.product((1, 3), sorted({0, 1, usable_cores()})):
        loaders = [partial(f, args, views, workers) for f in (mdajax_batches, pytorch_batches)]
        rounds = [[photos_per_second(args, load()) for load in loaders] for _ in range(args.rounds)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        row(views, workers or "Threads", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}")
