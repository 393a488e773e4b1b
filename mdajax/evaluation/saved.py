"""Evaluating a saved model on whatever labelled data a folder holds."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mdajax.console import progress_bar
from mdajax.data import corrupted
from mdajax.data.cifar import find_cifar, load_cifar
from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Dataset, EncodedImages, Examples
from mdajax.data.finding import find_files
from mdajax.data.folders import by_thing, read_files
from mdajax.data.imagenet import find_tiny_imagenet, load_tiny_imagenet
from mdajax.data.sources import load_dataset, table_path
from mdajax.data.streams import with_progress
from mdajax.data.tables import is_table
from mdajax.data.zips import is_zip
from mdajax.errors import UserError
from mdajax.evaluation.accuracy import evaluator
from mdajax.evaluation.corruptions import ALL_19, corruption_scores
from mdajax.evaluation.scores import Answers, scores
from mdajax.inference.saved_model import SavedModel, batch_per_device
from mdajax.training import devices


class Labelled(NamedTuple):
    """Images to measure a model on, which split they are, and where they were read from."""

    split: str
    examples: Examples
    notices: Sequence[str]
    locations: Sequence[Path]


def find_labelled(model: SavedModel, data: str, data_name: str = "", labels: str = "") -> Labelled:
    """The test data in `data`, or else its validation data, or else all that was not trained on.

    CIFAR, tiny-ImageNet and class folders are told by their layout; others need `data_name`.
    `data` may also be a .zip or a table of labels, or hold the files of the table `labels`.
    """
    if table := table_path(data_name or "folder", labels):
        return _class_folders(model, _existing(data) if data else None, table)
    if data_name in ("", "folder") and (is_table(path := _existing(data)) or is_zip(path)):
        return _class_folders(model, path) if is_zip(path) else _class_folders(model, None, path)
    if dataset := _published_dataset(model, data, data_name):
        split = next((s for s in ("test", "validation") if s in dataset.splits), "train")
        return Labelled(split, _renumber(dataset, split, model), dataset.notices, dataset.locations)
    return _class_folders(model, _existing(data))


def evaluate_model(
    model: SavedModel, data: Labelled, *, image_size: int = 0
) -> tuple[dict[str, Any], Answers]:
    """The figures, and the answers behind them."""
    split, examples, notices, _ = data
    crop = model.framing
    if image_size:
        crop = dataclasses.replace(crop, size=(image_size, image_size))
    answers = _classifier(model)(examples, crop)
    figures = {
        **scores(answers, model.class_names),
        "split": "all" if split == "train" else split,
        "tta": model.tta,
        "image_size": list(crop.size),
        "notices": notices,
    }
    return figures, answers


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
    classify, errors = _classifier(model), dict[str, list[float]]()
    for name, levels in with_progress(iter(found.items()), len(found), "Corruptions"):
        for read in levels:
            examples = read()
            size = (image_size, image_size) if image_size else examples.picture(0).size[::-1]
            is_wrong = classify(examples, CropSpec(size)).classes != examples.labels
            errors.setdefault(name, []).append(float(is_wrong.mean()))
    return corruption_scores(errors, normalise=not arrays)


def _classifier(model: SavedModel) -> Callable[[Examples, CropSpec], Answers]:
    evaluate = evaluator(model.network, batch_per_device(model.framing) * devices.shards().count)

    def classify(examples: Examples, crop: CropSpec) -> Answers:
        with progress_bar(total=len(examples), unit=" images", leave=False, delay=1) as bar:
            seen = evaluate(model.variables, examples, crop, on_images=bar.update)
        return Answers(examples, seen.classes[:, 0], seen.confidences[:, 0])

    return classify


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


def _class_folders(model: SavedModel, path: Path | None, table: Path | None = None) -> Labelled:
    if path and table and not (path.is_dir() or is_zip(path)):
        raise UserError(f"With --labels, --data must be a folder or a .zip, which {path} is not.")
    found = find_files(path, table) if not path or path.is_dir() or is_zip(path) else None
    for split in "test", "validation", "train":
        if found and (classes := found.layout.get(split)):
            one_split = found._replace(layout={split: classes})
            files = read_files(one_split, model.class_names, ranges=model.value_ranges)
            if len(examples := files.splits[split]):
                notices = [*found.notices, *files.notices]
                split, examples, seen = _unseen(model, split, examples)
                examples = by_thing({split: examples}, found)[split]
                return Labelled(split, examples, notices + seen, found.locations)
    raise UserError(
        f"Found no readable labelled images in {table or path}. Give a folder with one folder for"
        " each class or a table of labels, name the data set with --data-name, or add"
        " --corruptions."
    )


def _unseen(model: SavedModel, split: str, examples: Examples) -> tuple[str, Examples, list[str]]:
    """Without the model's training files and their near-copies, unless there is nothing else."""
    if not (model.trained_on and isinstance(examples.images, EncodedImages)):
        unknown = "This model has no record of its training files, so some may be among these."
        return split, examples, [unknown] * (split == "train")
    if (is_seen := model.knows(examples)).all():
        return "training", examples, ["The model was trained on all of these images."]
    notice = f"Left out {is_seen.sum():,} images that the model was trained on, or copies of them."
    split = "held-out" if split == "train" and is_seen.any() else split
    return split, examples[~is_seen], [notice] if is_seen.any() else []


def _existing(data: str) -> Path:
    path = Path(data).expanduser()
    if not data or not path.exists():
        raise UserError(f"--data={data} does not exist. Point it at the labelled images.")
    return path
