"""Writes the first classes of CIFAR-100 as class folders, for runs that a CPU can take further.

python benchmarks/cifar_subset.py CIFAR_DIR OUTPUT_DIR NUM_CLASSES
"""

import sys
from pathlib import Path

import numpy as np

from mdajax.data.sources import load_dataset

if __name__ == "__main__":
    source, output, num_classes = sys.argv[1:]
    dataset = load_dataset("cifar100", source)
    for split, examples in dataset.splits.items():
        for row in np.flatnonzero(examples.labels < int(num_classes)):
            folder = Path(output, split, dataset.class_names[examples.labels[row]])
            folder.mkdir(parents=True, exist_ok=True)
            examples.picture(row).save(folder / f"{row}.png")
