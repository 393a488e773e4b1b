"""What a run prints before and after its progress bar."""

from pathlib import Path
from typing import Any

import jax.numpy as jnp

from mdajax.experiments.build import Experiment
from mdajax.experiments.run_folder import MODEL_FOLDER
from mdajax.training import devices


def say(text: str) -> None:
    """Prints once, however many hosts there are."""
    if devices.is_primary():
        print(text, flush=True)


def introduction(experiment: Experiment, folder: Path) -> str:
    config, dataset = experiment.config, experiment.dataset
    height, width = experiment.framing.size
    order = [split for split in ("train", "validation", "test") if split in dataset.splits]
    counts = ", ".join(f"{len(dataset.splits[split]):,} {split}" for split in order)
    lines = [
        f"Devices  {devices.describe()}, {jnp.dtype(experiment.recipe.model.dtype).name}",
        f"Data     {config.data.name}: {counts} images at {height} x {width},"
        f" {dataset.num_classes} classes",
        *(f"         {notice}" for notice in dataset.notices),
        f"Model    {config.model.name}, shared_blocks={config.model.shared_blocks},"
        f" heads: {', '.join(experiment.head_names)}",
        f"Steps    {config.steps:,} of {config.batch_size} images"
        f" ({experiment.views_per_step} views)",
        f"Folder   {folder}",
    ]
    return "\n".join(lines)


def summary(result: dict[str, Any], folder: Path) -> str:
    names = result["head_names"]
    heads = zip(names, result["head_accuracies"], strict=True)
    by_size = result["accuracy_by_size"]
    sizes = ", ".join(f"{accuracy:.2%} at {size} pixels" for size, accuracy in by_size.items())
    lines = [
        f"Accuracy {result['accuracy']:.2%} on {result['examples_evaluated']:,} {result['split']}"
        f" images, with head {result['head']} ({names[result['head']]}),"
        f" chosen by {result['head_chosen_by']}",
        *([f"         {sizes}"] if len(by_size) > 1 else []),
        f"Heads    {', '.join(f'{name} {accuracy:.2%}' for name, accuracy in heads)}",
        f"Saved    {folder / MODEL_FOLDER} ({result['parameters']:,} parameters)",
    ]
    return "\n".join(lines)
