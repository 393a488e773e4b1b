"""What a run prints before and after its progress bar."""

import shlex
from pathlib import Path
from typing import Any

import numpy as np

from mdajax import console
from mdajax.config.experiment import Experiment
from mdajax.data.splits import SPLITS
from mdajax.errors import some_of
from mdajax.evaluation.scores import headline
from mdajax.outputs import AUDIT_FILE, MODEL_FOLDER, REPORT_FILE
from mdajax.training import devices
from mdajax.training.recipe import Recipe


def say(text: str) -> None:
    """Prints once, however many hosts there are."""
    if devices.is_primary():
        console.say(text)


def facts(experiment: Experiment) -> dict[str, str]:
    """What is trained, on what, and for how long."""
    config, dataset = experiment.config, experiment.dataset
    height, width = experiment.crop.size
    counts = ", ".join(f"{len(dataset.splits[s]):,} {s}" for s in SPLITS if s in dataset.splits)
    side = experiment.eval_crop.size[0]
    tested = f" (evaluated at {side})" if side != height and config.steps else ""
    height, width = (height, width) if config.steps else experiment.eval_crop.size
    start = f" from {config.model.pretrained}" if config.model.pretrained else ""
    heads, among = experiment.head_names, config.augmentations.replace(",", ", ")
    views = f", each augmented in {len(heads)} ways" if len(heads) > 1 else ""
    sharing = f", with {len(heads)} heads and shared_blocks={config.model.shared_blocks}"
    combined = "" if config.method == "multi_da" else f", as {config.method}"
    about = {
        "Devices": f"{devices.describe()}, {experiment.recipe.precision}",
        "Data": f"{config.data.name}: {counts} images at {height} x {width}{tested}",
        "Classes": f"{dataset.num_classes:,}: {some_of(dataset.class_names, 8)}",
        "Model": f"{config.model.name}{start}{sharing if len(heads) > 1 else ''}",
        "Augment": among + combined,
        "Steps": f"{config.steps:,} of {config.batch_size} images{views}",
    }
    if config.steps:
        return about
    del about["Steps"], about["Augment"]
    probe = f"a linear classifier on its frozen features, tuned over {config.probe.folds} folds"
    devices_used = f"{devices.describe()}, {np.dtype(experiment.recipe.model.dtype)}"
    return about | {"Devices": devices_used, "Model": f"{config.model.pretrained}, and {probe}"}


def introduction(experiment: Experiment, recipe: Recipe, folder: Path) -> str:
    lines = [f"{name:9}{fact}" for name, fact in {**facts(experiment), "Folder": folder}.items()]
    if len(experiment.head_names) > 1:
        lines += ["The loss is summed over heads. Each head's beta is how far the others trust it."]
    if not recipe.can_split and devices.shards().count > 1:
        lines += [
            "The backbone runs unsplit, as splitting its batch would change the result. With"
            " mdajax.layers.BatchNorm and no random numbers of its own, it would use every device."
        ]
    return "\n".join(line.replace("\n", "\\n") for line in [*experiment.dataset.notices, *lines])


def reminder(result: dict[str, Any], folder: Path) -> str:
    return f"The run in {folder} has already finished.\n{summary(result, folder)}"


def summary(result: dict[str, Any], folder: Path) -> str:
    names, by_size = result["head_names"], result["accuracy_by_size"]
    first, *others = headline(result, f"{result['split']} images")
    lines = [first, *(" " * 9 + line for line in others)]
    if len(by_size) > 1:
        lines += [" " * 9 + ", ".join(f"{a:.2%} at {size} pixels" for size, a in by_size.items())]
    if len(names) > 1:
        figures = result.get("balanced_accuracies", result["head_accuracies"])
        chooser = result["head_chosen_by"]
        heads = zip([*names, "ensemble"], figures, strict=False)
        lines += [
            f"Heads    {', '.join(f'{name} {accuracy:.2%}' for name, accuracy in heads)}",
            f"Kept     head {result['head']} ({names[result['head']]}),"
            f" chosen by {'the setting selection.head' if chooser == 'config' else chooser}",
        ]
    if doubted := result.get("photos_doubted"):
        deserve = "photo deserves" if doubted == 1 else "photos deserve"
        lines += [f"Audit    {doubted:,} {deserve} a look: {folder / AUDIT_FILE}"]
    lines += [f"Saved    {folder / MODEL_FOLDER} ({result['parameters']:,} parameters)"]
    lines += [f"Report   {folder / REPORT_FILE}"] if (folder / REPORT_FILE).exists() else []
    model = shlex.quote(f"--model={folder / MODEL_FOLDER}")
    return "\n".join([*lines, f"Next     mdajax predict {model} NEW_PHOTOS"])
