"""The subset of Fashion-MNIST that ships with the package. See fashion_mini/NOTICE."""

from pathlib import Path

import numpy as np

from mdajax.data.dataset import Dataset, Examples

_CLASS_NAMES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


def load_fashion_mini() -> Dataset:
    """8,000 training and 2,000 test images of 28 x 28, their grey repeated in three channels."""
    with np.load(Path(__file__).with_name("fashion_mini") / "images.npz") as arrays:
        splits = {
            split: Examples(
                arrays[f"{split}_images"][..., None].repeat(3, axis=-1),
                arrays[f"{split}_labels"].astype(np.int32),
            )
            for split in ("train", "test")
        }
    return Dataset(splits, _CLASS_NAMES, (28, 28), mean=(0.286,) * 3, std=(0.353,) * 3)
