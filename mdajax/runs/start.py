"""What follows from the weights that a run starts from: the architecture and the inputs."""

import dataclasses

from ml_collections import ConfigDict

from mdajax.backbones import DEFAULT_PRETRAINED, find_backbone
from mdajax.config.fields import changed
from mdajax.config.settings import SETTINGS
from mdajax.data.dataset import Dataset
from mdajax.inference.pretrained import is_restricted, load_pretrained
from mdajax.inference.saved_model import SavedModel


def with_start(
    config: ConfigDict, dataset: Dataset
) -> tuple[ConfigDict, Dataset, SavedModel | None]:
    """The config with the weights' architecture, the data with their statistics, and them."""
    if not (source := config.model.pretrained):
        return config, dataset, None
    start, notices = load_pretrained(source), list(dataset.notices)
    if config.model.name not in (
        start.architecture,
        SETTINGS["model.name"].default,
        DEFAULT_PRETRAINED,
    ):
        notices += [f"{source} holds a {start.architecture}, which replaces {config.model.name}."]
    if is_restricted(start.licence):
        notices += [
            f"The licence of {source} is {start.licence}: it, and so this model, is for"
            " non-commercial use only."
        ]
    if start.trained_on and start.is_tuned:
        seen = sum(start.knows(examples).sum() for examples in dataset.splits.values())
        notices += [
            f"{source} was trained on {seen:,} of these images. The accuracy leaves them out,"
            " unless there are no others: then it flatters the model."
        ] * bool(seen)
    dataset = dataclasses.replace(dataset, notices=tuple(notices), **vars(start.normalization))
    is_probed = (
        config.probe.enabled and find_backbone(start.architecture, start.options).takes_probe
    )
    fields = {"model.name": start.architecture, "probe.enabled": is_probed}
    return changed(config, fields), dataset, start
