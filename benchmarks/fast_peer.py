"""The published few-epoch recipe in PyTorch, as the peer for time to accuracy.

    python benchmarks/fast_peer.py --data-dir=DIR --epochs=2

It is the airbench94 network (Jordan 2024) at CPU widths: Muon on kernels of fixed norm, AdamW on
the rest, a linear decay, smoothed labels, 2-pixel shifts and alternating flips.
"""

import argparse
import json
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import mdajax


def whitening(images):
    patches = functional.unfold(images, 2).transpose(1, 2).reshape(-1, 12)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / (variances + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
    conv = nn.Conv2d(3, 24, 2)
    conv.weight = nn.Parameter(torch.cat([filters, -filters]), requires_grad=False)
    nn.init.zeros_(conv.bias)
    return conv


def convolution(inputs, outputs):
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(conv.weight.data[:inputs])
    return conv


def norm(channels):
    layer = nn.BatchNorm2d(channels, eps=1e-12, momentum=0.4)
    layer.weight.requires_grad = False
    return layer


def network(images, widths, num_classes):
    layers = [whitening(images), nn.GELU()]
    for inputs, width in zip([24, *widths], widths, strict=False):
        layers += [convolution(inputs, width), nn.MaxPool2d(2), norm(width), nn.GELU()]
        layers += [convolution(width, width), norm(width), nn.GELU()]
    layers += [nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(widths[-1], num_classes, False)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


@torch.no_grad()
def muon_step(kernel, velocity, rate):
    velocity.mul_(0.6).add_(kernel.grad)
    x = (kernel.grad + 0.6 * velocity).reshape(len(kernel), -1)
    x /= x.norm() + 1e-7
    for _ in range(3):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    kernel.mul_(len(kernel) ** 0.5 / kernel.norm()).sub_(x.view(kernel.shape), alpha=rate)


def epoch_batches(padded, labels, sides, epoch, size):
    """Each tenth of a batch shares a shift, which then costs a copy and not a gather."""
    height, width = padded.shape[2] - 4, padded.shape[3] - 4
    for rows in torch.randperm(len(labels))[: len(labels) // size * size].view(-1, size):
        parts = []
        for part in rows.chunk(10):
            top, left = np.random.randint(5, size=2)
            parts.append(padded[:, :, top : top + height, left : left + width][part])
        images, is_mirrored = torch.cat(parts), (sides[rows] + epoch) % 2 == 1
        images[is_mirrored] = images[is_mirrored].flip(3)
        yield images.contiguous(memory_format=torch.channels_last), labels[rows]


def tensors(dataset, split):
    images = torch.from_numpy(np.array(dataset.splits[split].images)).float() / 255
    images = (images - torch.tensor(dataset.mean)) / torch.tensor(dataset.std)
    return images.permute(0, 3, 1, 2), torch.from_numpy(dataset.splits[split].labels).long()


def main(args):
    torch.manual_seed(args.seed)
    np.random.seed(args.seed)
    dataset = mdajax.load_dataset(args.data, args.data_dir)
    (images, labels), test = tensors(dataset, "train"), tensors(dataset, "test")
    model = network(images[:5000], args.widths, dataset.num_classes)
    trained = [p for p in model.parameters() if p.requires_grad]
    kernels = {p: torch.zeros_like(p) for p in trained if p.ndim == 4}
    adam = torch.optim.AdamW([p for p in trained if p.ndim < 4], fused=True)
    narrow = torch.autocast("cpu", torch.bfloat16, enabled=args.precision == "bfloat16")
    padded = functional.pad(images, (2,) * 4, "reflect").to(getattr(torch, args.precision))
    sides, steps = torch.randint(2, labels.shape), int(args.epochs * (len(labels) // args.batch))
    batches = (b for e in range(10**6) for b in epoch_batches(padded, labels, sides, e, args.batch))
    start = time.perf_counter()
    for step, (x, y) in zip(range(steps), batches, strict=False):
        with narrow:
            loss = functional.cross_entropy(
                args.logit_scale * model(x).float(), y, label_smoothing=0.2
            )
        model.zero_grad()
        loss.backward()
        rate = args.rate * (1 - step / steps)
        adam.param_groups[0]["lr"] = rate / 12
        adam.step()
        for kernel, velocity in kernels.items():
            muon_step(kernel, velocity, rate)
    seconds = time.perf_counter() - start
    with torch.no_grad(), narrow:
        answers = torch.cat([model.eval()(x).argmax(1) for x in test[0].split(500)])
    accuracy = (answers == test[1]).float().mean().item()
    print(json.dumps({"accuracy": accuracy, "training_seconds": seconds}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--data-dir", default="")
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 64, 64])
    parser.add_argument("--batch", type=int, default=250)
    parser.add_argument("--rate", type=float, default=0.12)
    parser.add_argument("--logit-scale", type=float, default=0.3)
    parser.add_argument("--seed", type=int, default=0)
    fastest = "bfloat16" if torch.ops.mkldnn._is_mkldnn_bf16_supported() else "float32"
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default=fastest)
    main(parser.parse_args())
