"""Trains a recipe in both precisions over several seeds, and compares the test accuracies.

python benchmarks/precision.py --config=fast --config.epochs=2 --config.data.dir=CIFAR_DIR
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from timing import heading, row, time_process

SEEDS = range(3)


def train(*flags):
    with tempfile.TemporaryDirectory() as folder:
        time_process("-m", "mdajax", "train", *sys.argv[1:], *flags, f"--workdir={folder}")
        result = json.loads(Path(folder, "result.json").read_text())
    return 100 * result["accuracy"], result["training_seconds"]


if __name__ == "__main__":
    heading("Precision", "Test accuracy by seed", "Mean", "Seconds of training")
    for precision in "float32", "bfloat16":
        runs = [train(f"--config.precision={precision}", f"--config.seed={s}") for s in SEEDS]
        accuracies, seconds = zip(*runs, strict=True)
        mean = f"{statistics.mean(accuracies):.1f} ± {statistics.stdev(accuracies):.1f}"
        row(precision, ", ".join(f"{a:.1f}" for a in accuracies), mean, f"{min(seconds):.1f}")
