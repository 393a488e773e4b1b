"""Times the streaming loader beside PyTorch's DataLoader on a folder of photos.

    python benchmarks/loader.py PHOTOS

Both decode each photo once and make a bicubic random resized crop of it for each view.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from torchvision import datasets, transforms

from mdajax.data.crops import CropSpec
from mdajax.data.imagenet import list_classes, unread_files
from mdajax.data.order import Order
from mdajax.data.streams import training_crops

WARM_UP = 4


def mdajax_batches(args, views):
    classes = list_classes(args.photos)
    examples = unread_files(classes, [name for name, _ in classes])  # With no cache of pictures.
    return training_crops(
        examples,
        CropSpec((args.size, args.size), 0.875, 0.08),
        order=Order(examples.labels, args.batch_size, 0, [0] * views),
        share=range(args.batch_size),
        steps=range(WARM_UP + args.steps),
    )


def pytorch_batches(args, views):
    crop = transforms.RandomResizedCrop(
        args.size, interpolation=transforms.InterpolationMode.BICUBIC
    )
    photos = datasets.ImageFolder(
        args.photos, lambda picture: np.array([np.asarray(crop(picture)) for _ in range(views)])
    )
    count = (WARM_UP + args.steps) * args.batch_size
    sampler = torch.utils.data.RandomSampler(photos, num_samples=count)
    workers = {"num_workers": os.cpu_count(), "multiprocessing_context": "fork"}
    return iter(torch.utils.data.DataLoader(photos, args.batch_size, sampler=sampler, **workers))


def photos_per_second(args, batches):
    for _ in range(WARM_UP):
        next(batches)
    start = time.perf_counter()
    return sum(args.batch_size for _ in batches) / (time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=40)
    args = parser.parse_args()
    print("| Views | mdajax, photos a second | DataLoader | Ratio |\n|---|---|---|---|")
    for views in 1, 3:
        loaders = mdajax_batches, pytorch_batches
        rounds = [[photos_per_second(args, f(args, views)) for f in loaders] for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {views} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |", flush=True)
