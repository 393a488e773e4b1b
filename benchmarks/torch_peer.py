"""Multi-DA training in PyTorch, written for speed: the peer that `training.py` times.

It does the work of an mdajax step. Loader workers crop, flip and RandAugment with timm's Pillow
operations, Mixup and CutMix run on the device, the trunk runs once on all views, and everything is
channels-last.
"""

import argparse
import os
import re
import time

import numpy as np
import torch
from PIL import Image
from timm.data.auto_augment import rand_augment_transform
from torch import nn
from torch.nn import functional as F  # noqa: N812

from mdajax.data.sources import load_dataset

VIEWS = 3


class Unit(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.norm1, self.norm2 = nn.BatchNorm2d(inputs), nn.BatchNorm2d(outputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        changes = stride > 1 or inputs != outputs
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if changes else None

    def forward(self, x):
        activated = F.relu(self.norm1(x), inplace=True)
        y = self.conv2(F.relu(self.norm2(self.conv1(activated)), inplace=True))
        return y + (self.shortcut(activated) if self.shortcut else x)


class MultiHeadWRN(nn.Module):
    def __init__(self, depth, width, classes):
        super().__init__()

        def block(inputs, outputs, stride):
            rest = (Unit(outputs, outputs, 1) for _ in range((depth - 4) // 6 - 1))
            return nn.Sequential(Unit(inputs, outputs, stride), *rest)

        self.trunk = nn.Sequential(nn.Conv2d(3, 16, 3, 1, 1, bias=False), block(16, 16 * width, 1))
        self.heads = nn.ModuleList(
            nn.Sequential(
                block(16 * width, 32 * width, 2),
                block(32 * width, 64 * width, 2),
                nn.BatchNorm2d(64 * width),
                nn.ReLU(inplace=True),
                nn.AdaptiveAvgPool2d(1),
                nn.Flatten(),
                nn.Linear(64 * width, classes),
            )
            for _ in range(VIEWS)
        )

    def forward(self, views):
        features = self.trunk(views)
        return torch.stack([head(features) for head in self.heads])


class Views(torch.utils.data.Dataset):
    """Three crops of each image as uint8 [3, H, W, 3], the first with RandAugment."""

    def __init__(self, examples):
        self.examples = examples
        self.randaugment = rand_augment_transform("rand-m6-n1-p1", {"interpolation": Image.NEAREST})

    def __len__(self):
        return len(self.examples.labels)

    def __getitem__(self, index):
        image = self.examples.images[index]
        height, width, _ = image.shape
        padded = np.pad(image, ((4, 4), (4, 4), (0, 0)))
        views = np.stack(
            [
                padded[y : y + height, x : x + width][:, :: 1 if flip % 2 else -1]
                for y, x, flip in np.random.randint(0, (9, 9, 2), (VIEWS, 3))
            ]
        )
        views[0] = self.randaugment(Image.fromarray(views[0]))
        return views, int(self.examples.labels[index])


def mix(views, labels):
    """Mixup on the second view and CutMix on the third, drawn for each example."""
    _, count, height, width, _ = views.shape
    share, area, row, column = torch.rand(4, count, 1, 1, 1, device=views.device)
    rows = (torch.arange(height, device=views.device)[:, None, None] + 0.5) / height
    columns = (torch.arange(width, device=views.device)[:, None] + 0.5) / width
    box = ((rows - row).abs() < area.sqrt() / 2) & ((columns - column).abs() < area.sqrt() / 2)
    views[1] = views[1].lerp(views[1].roll(1, 0), share)
    views[2] = torch.where(box, views[2].roll(1, 0), views[2])
    shares = share.view(-1, 1), box.float().mean((1, 2))
    return views, torch.stack([labels, *(labels.lerp(labels.roll(1, 0), s) for s in shares)])


def loss_and_fit(logits, labels, beta):
    own = torch.arange(VIEWS, device=logits.device)
    teachers = logits[own, own].detach().softmax(-1)
    targets = labels.lerp(teachers, beta[:, None, None]).repeat(VIEWS, 1, 1, 1)
    targets[own, own] = labels
    loss = -(targets * logits.log_softmax(-1)).sum((0, 1, 3)).mean()
    return loss, 1 - (labels - teachers).abs().sum(-1).mean(-1) / 2


def views_per_second(args):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    dataset = load_dataset(args.data, args.data_dir)
    classes = len(dataset.class_names)
    mean, std = torch.tensor([dataset.mean, dataset.std], device=device)
    depth, width = map(int, re.findall(r"\d+", args.model))
    model = MultiHeadWRN(depth, width, classes).to(device, memory_format=torch.channels_last)
    forward = torch.compile(model, mode=args.compile) if args.compile else model
    optimizer = torch.optim.SGD(
        model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True
    )
    source = Views(dataset.train)
    draws = (args.warm_up + args.steps) * args.batch_size
    loader = torch.utils.data.DataLoader(
        source,
        args.batch_size,
        sampler=torch.utils.data.RandomSampler(source, num_samples=draws),
        # On a CPU, workers only take cores from the model.
        num_workers=0 if device == "cpu" else os.cpu_count() - 1,
        pin_memory=device == "cuda",
    )
    beta = torch.zeros(VIEWS, device=device)
    for step, (views, classes_of) in enumerate(loader, 1):
        views = views.to(device, non_blocking=True).transpose(0, 1).contiguous() / 255
        labels = F.one_hot(classes_of.to(device, non_blocking=True), classes).float()
        views, labels = mix(views, labels)
        inputs = ((views - mean) / std).flatten(0, 1).permute(0, 3, 1, 2)
        with torch.autocast(device, torch.bfloat16, enabled=args.precision == "bfloat16"):
            logits = forward(inputs)
        loss, fit = loss_and_fit(logits.float().unflatten(1, (VIEWS, -1)), labels, beta)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        beta = beta.lerp(fit, 0.1)
        if step == args.warm_up:
            loss.item()
            start = time.perf_counter()
    loss.item()
    return args.steps * args.batch_size * VIEWS / (time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--data-dir", default="")
    parser.add_argument("--model", default="wrn28_2")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--warm-up", type=int, default=3)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--compile", choices=["default", "reduce-overhead"])
    print(f"{views_per_second(parser.parse_args()):.3f} views a second", flush=True)
