"""Plots test accuracy against training seconds, for the `fast` recipe and for its PyTorch peer.

    python benchmarks/time_to_accuracy.py PICTURE.png --data-dir=CIFAR_DIR

Neither clock counts reading the data, compiling or evaluating.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from timing import heading, row


def python(*command):
    return subprocess.run([sys.executable, *command], capture_output=True, check=True).stdout


def train_mdajax(args, epochs):
    fields = {"data.name": args.data, "data.dir": args.data_dir, "epochs": epochs}
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--config.{name}={value}" for name, value in fields.items()]
        python("-m", "mdajax", "train", "--config=fast", f"--workdir={folder}", *flags)
        return json.loads(Path(folder, "result.json").read_text())


def train_pytorch(args, epochs):
    flags = f"--data={args.data}", f"--data-dir={args.data_dir}", f"--epochs={epochs}"
    return json.loads(python(Path(__file__).with_name("fast_peer.py"), *flags))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture")
    parser.add_argument("--data", default="cifar100")
    parser.add_argument("--data-dir", default="")
    parser.add_argument("--epochs", type=float, nargs="+", default=[0.5, 1, 2, 6])
    args = parser.parse_args()
    trainers = {"mdajax": train_mdajax, "PyTorch": train_pytorch}
    points = {name: [] for name in trainers}
    heading("Epochs", "Trainer", "Test accuracy", "Seconds")
    for epochs, name in itertools.product(args.epochs, trainers):
        result = trainers[name](args, epochs)
        points[name].append((result["training_seconds"], 100 * result["accuracy"]))
        row(epochs, name, f"{result['accuracy']:.1%}", f"{result['training_seconds']:.1f}")
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Seconds of training", ylabel="Test accuracy (%)")
    for name, own in points.items():
        axes.plot(*zip(*own, strict=True), "o-", label=name)
    axes.set(title=args.data, xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(args.picture, dpi=110)
