"""The table and the figure of `study.py`.

python benchmarks/study_report.py runs/study PICTURE.png
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from study import BASE, EPOCHS, SEEDS, cost
from timing import heading, row

NAMES = {
    "none": "Shifts and flips",
    "randaugment": "RandAugment",
    "mixup": "Mixup",
    "cutmix": "CutMix",
    "baseline1": "Baseline 1",
    "baseline1_longer": "Baseline 1, longer",
    "baseline1_tuned": "Baseline 1, longer and tuned",
    "self_loss": "Multi-DA with the self loss alone",
    "no_mutual_loss": "Multi-DA with beta at 0",
    "multi_da": "Multi-DA",
    "multi_da_tuned": "Multi-DA, averaged weights",
}
PAIRS = {
    "Equal data": [("multi_da", other) for other in NAMES if "_" not in other or "loss" in other],
    "Equal compute": [
        (ours, theirs)
        for ours in ("multi_da", "multi_da_tuned")
        for theirs in ("baseline1_longer", "baseline1_tuned")
    ],
}


def accuracies(workdir, name):
    paths = [workdir / f"final/{name}/{seed}/result.json" for seed in SEEDS]
    return 100 * np.array([json.loads(path.read_bytes())["accuracy"] for path in paths])


def difference(first, second):
    """The mean over seeds, with its 95% interval."""
    low, high = stats.ttest_rel(first, second).confidence_interval()
    return f"{np.mean(first - second):+.1f} ({low:+.1f} to {high:+.1f})"


def draw(found, path):
    figure = Figure((6.5, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="Test accuracy (%): each seed, and their mean")
    for place, (name, own) in enumerate(found.items()):
        colour = "C1" if "multi" in name or "loss" in name else "C0"
        axes.plot(own, [place] * len(own), "o", color=colour, alpha=0.55)
        axes.plot(own.mean(), place, "|", color="black", markersize=16, markeredgewidth=2)
    axes.set_yticks(range(len(found)), [NAMES[name] for name in found])
    axes.set(title="2,000 images of 20 CIFAR-100 classes", ylim=(len(found) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    workdir = Path(sys.argv[1])
    rows = json.loads((workdir / "choices.json").read_bytes())["rows"]
    found = {name: accuracies(workdir, name) for name in NAMES if name in rows}
    heading("Method", "Epochs", "Compute", "Test accuracy")
    for name, own in found.items():
        epochs = rows[name]["epochs"]
        compute = epochs * cost(rows[name]) / (EPOCHS * cost(BASE))
        row(
            NAMES[name],
            f"{epochs:.0f}",
            f"{compute:.2f}",
            f"{own.mean():.1f} ± {own.std(ddof=1):.1f}",
        )
    heading("At", "Difference", "Points (95% interval)")
    for budget, pairs in PAIRS.items():
        for first, second in (pair for pair in pairs if found.keys() >= set(pair)):
            row(
                budget,
                f"{NAMES[first]} less {NAMES[second]}",
                difference(found[first], found[second]),
            )
    draw(found, sys.argv[2])
