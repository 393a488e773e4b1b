"""Evaluating a saved model on whatever labelled data a folder holds."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mdajax.data import corrupted
from mdajax.data.cifar import find_cifar, load_cifar
from mdajax.data.dataset import Dataset, Examples
from mdajax.data.folders import drop_unreadable, label_files
from mdajax.data.imagenet import find_tiny_imagenet, load_tiny_imagenet
from mdajax.data.listing import list_classes, split_folders
from mdajax.data.pictures import Framing, PictureCache
from mdajax.data.sources import load_dataset
from mdajax.data.streams import with_progress
from mdajax.errors import UserError
from mdajax.evaluation.accuracy import accuracy_interval, evaluator
from mdajax.evaluation.corruptions import ALL_19, corruption_scores
from mdajax.inference.saved_model import SavedModel
from mdajax.training import devices

_BATCH_PER_DEVICE = 64


def evaluate_model(
    model: SavedModel, data: str, *, data_name: str = "", image_size: int = 0
) -> dict[str, Any]:
    """Accuracy on the test data in `data`, or else on its validation data, or else on all of it.

    CIFAR, tiny-ImageNet and class folders are told by their layout; others need `data_name`.
    """
    if dataset := _published_dataset(model, data, data_name):
        split = next((s for s in ("test", "validation") if s in dataset.splits), "train")
        examples, notices = _renumber(dataset, split, model), list(dataset.notices)
    else:
        split, examples, notices = _class_folders(model, _existing(data))
    framing = model.framing
    if image_size:
        framing = dataclasses.replace(framing, size=(image_size, image_size))
    accuracy = _scorer(model)(examples, framing)
    return {
        "accuracy": accuracy,
        "accuracy_interval": accuracy_interval(accuracy, len(examples)),
        "split": "all" if split == "train" else split,
        "examples_evaluated": len(examples),
        "image_size": list(framing.size),
        "notices": notices,
    }


def evaluate_corruptions(model: SavedModel, data: str, *, image_size: int = 0) -> dict[str, Any]:
    """Errors on ImageNet-C or CIFAR-C. Their images are already cropped, so they go in whole."""
    path = _existing(data)
    arrays = corrupted.find_arrays(path, ALL_19, len(model.class_names))
    found = arrays or corrupted.find_folders(path, ALL_19, model.class_names)
    if not found:
        raise UserError(
            f"Found no corrupted data in {path}. Point --data at labels.npy and its CORRUPTION.npy"
            " files, or at CORRUPTION/SEVERITY/CLASS/ folders."
        )
    score, errors = _scorer(model), dict[str, list[float]]()
    for name, levels in with_progress(iter(found.items()), len(found), "Corruptions"):
        for read in levels:
            examples = read()
            size = (image_size, image_size) if image_size else examples.picture(0).size[::-1]
            errors.setdefault(name, []).append(1 - score(examples, Framing(size)))
    return corruption_scores(errors, normalise=not arrays)


def _scorer(model: SavedModel) -> Callable[[Examples, Framing], float]:
    evaluate = evaluator(model.network, _BATCH_PER_DEVICE * devices.count())
    variables = devices.replicate(model.variables)
    return lambda examples, framing: evaluate(variables, examples, framing).head_accuracies[0]


def _published_dataset(model: SavedModel, data: str, data_name: str) -> Dataset | None:
    if data_name:
        return None if data_name == "folder" else load_dataset(data_name, data)
    path = _existing(data)
    if cifar := find_cifar(path, len(model.class_names)):
        return load_cifar(cifar, path)
    return load_tiny_imagenet(path) if find_tiny_imagenet(path) else None


def _renumber(dataset: Dataset, split: str, model: SavedModel) -> Examples:
    """Matches classes by name, since two sources may number them differently."""
    examples = dataset.splits[split]
    if dataset.class_names == model.class_names:  # Also right where two classes share a name.
        return examples
    number = {name: i for i, name in enumerate(model.class_names)}
    if unknown := [name for name in dataset.class_names if name not in number]:
        raise UserError(f"The model was not trained on the class {unknown[0]!r}. Check --data.")
    labels = np.array([number[name] for name in dataset.class_names])[examples.labels]
    return Examples(examples.images, labels)


def _class_folders(model: SavedModel, path: Path) -> tuple[str, Examples, list[str]]:
    folders = split_folders(path) if path.is_dir() else {}
    held_out = [split for split in ("test", "validation") if split in folders]
    for split in held_out or folders:
        if classes := list_classes(folders[split]):
            files = label_files(classes, model.class_names, folders[split])
            examples, _, notices = drop_unreadable(files, PictureCache(), model.framing.min_side)
            if len(examples):
                return split, examples, notices
    raise UserError(
        f"Found no readable labelled images in {path}. Give a folder with one folder for each"
        " class, name the data set with --data-name, or add --corruptions."
    )


def _existing(data: str) -> Path:
    path = Path(data).expanduser()
    if not data or not path.exists():
        raise UserError(f"--data={data} does not exist. Point it at the labelled images.")
    return path
