"""Checks a config, and resolves what it leaves open: the blocks, the batch and the steps."""

from fractions import Fraction
from typing import Any

from ml_collections import ConfigDict

from mdajax.backbones import BACKBONES, Backbone, find_backbone
from mdajax.config.augmentations import augmentation_names, head_names
from mdajax.config.fields import changed, options_of, to_fields
from mdajax.config.parts import METHOD_PARTS
from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Dataset
from mdajax.data.sources import find_reader
from mdajax.errors import UserError
from mdajax.inference.pretrained import hub_name, load_pretrained
from mdajax.models import timm

MIN_EPOCHS, MAX_EPOCHS = 5, 60
ALL_BLOCKS = 99


def checked_config(config: ConfigDict) -> ConfigDict:
    """A tidy copy, checked as far as is possible without data or devices."""
    config = changed(config, {})
    names = ",".join(augmentation_names(config))
    config = changed(config, {"augmentations": names, **_weights(config)})
    find_reader(config.data.name)
    for registry in METHOD_PARTS:
        registry.find(to_fields(config)[registry.field])
    _check_head(config)
    if not config.model.pretrained:  # Otherwise the weights say what the backbone is.
        with_blocks_counted(config)
    if config.micro_batches > config.batch_size or (
        config.batch_size % config.micro_batches and not config.shrink_batch
    ):
        raise UserError(
            f"batch_size={config.batch_size} must be a multiple of"
            f" micro_batches={config.micro_batches}."
        )
    return config


def backbone_of(config: ConfigDict) -> Backbone:
    return find_backbone(config.model.name, backbone_options(config))


def backbone_options(config: ConfigDict) -> dict[str, Any]:
    if config.model.pretrained:
        return dict(load_pretrained(config.model.pretrained).options)
    if architecture := timm.named(config.model.name):
        return architecture.options
    name = config.model.name
    return options_of(config, name, BACKBONES[name].options) if name in BACKBONES else {}


def resolved_config(config: ConfigDict, dataset: Dataset, crop: CropSpec) -> ConfigDict:
    """With the `epochs`, `batch_size` and `steps` that a run on this data will use."""
    if is_probe_alone(config):
        return changed(config, {"crop.padding": 0, "selection.runs": 0})
    examples, heads, epochs = len(dataset.train), len(head_names(config)), config.epochs
    if config.view_budget and not epochs:
        epochs = min(max(round(config.view_budget / examples, 2), MIN_EPOCHS), MAX_EPOCHS)

    def count_steps(batch_size: int) -> int:
        per_epoch = examples // batch_size
        return per_epoch and (config.steps or Fraction(str(epochs)) * per_epoch // heads)

    batch_size, unit = config.batch_size, config.micro_batches
    if config.shrink_batch:
        sizes = range(unit, min(batch_size, examples) + 1, unit)
        batch_size = next(filter(count_steps, reversed(sizes)), unit)
    if batch_size > examples:
        raise UserError(
            f"batch_size={batch_size} is more than the {examples:,} training examples."
            " Use a smaller one."
        )
    if not 0 < (steps := count_steps(batch_size)) < 2**31:
        raise UserError(
            f"epochs={epochs:g} gives {steps:,} steps, at {examples // batch_size:,} batches an"
            f" epoch shared by {heads} heads. Change epochs or batch_size, or set steps."
        )
    fields = {"epochs": epochs, "batch_size": batch_size, "steps": steps}
    if config.crop.padding < 0:  # Shifts only slow down a run that is too short to overfit.
        fields["crop.padding"] = min(steps * batch_size * heads // examples // 6, 4)
    if crop.size != dataset.size:
        fields["crop.padding"] = 0  # Photos are cropped as they are decoded.
    if heads == 1:
        fields["selection.runs"] = 0  # There is nothing to choose.
    return changed(config, fields)


def with_blocks_counted(config: ConfigDict) -> ConfigDict:
    """With the backbone's own number of blocks in place of `ALL_BLOCKS`."""
    blocks, fields = len(backbone_of(config).stages(1)) - 2, {}
    for name in "shared_blocks", "frozen_blocks":
        if blocks < config.model[name] != ALL_BLOCKS:
            raise UserError(
                f"model.{name} must be from -1 to {blocks} for {config.model.name},"
                f" got {config.model[name]}."
            )
        fields[f"model.{name}"] = min(config.model[name], blocks)
    return changed(config, fields)


def is_probe_alone(config: ConfigDict) -> bool:
    """Whether fitting the classifier leaves nothing for steps to do, and none are asked for."""
    if not config.probe.enabled or config.steps or config.epochs or config.augmentations != "none":
        return False
    frozen = config.model.frozen_blocks
    return frozen == ALL_BLOCKS or frozen == len(backbone_of(config).stages(1)) - 2


def _weights(config: ConfigDict) -> dict[str, Any]:
    """The fields that follow from `model.pretrained`."""
    source, (name, dot, _) = config.model.pretrained, config.model.name.partition(".")
    if dot and not source:
        raise UserError(f"model.name={config.model.name} names weights. Set model.pretrained=auto.")
    if not source:  # Random weights are not worth keeping frozen.
        return {"model.frozen_blocks": -1, "probe.enabled": False}
    if source == "auto" and not dot and not timm.named(name):
        find_backbone(name)
        raise UserError(
            f"{name} has no pretrained weights. Set --config.model.pretrained= to train from"
            " scratch."
        )
    source = hub_name(config.model.name) if source == "auto" else source
    return {"model.name": name, "model.pretrained": source}


def _check_head(config: ConfigDict) -> None:
    heads = len(head_names(config))
    if config.selection.head >= heads:
        raise UserError(
            f"selection.head must be from 0 to {heads - 1} with these augmentations and this"
            f" method, got {config.selection.head}."
        )
