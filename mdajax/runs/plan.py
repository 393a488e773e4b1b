"""Checks a config, and resolves what it leaves open: the crops, the batch and the steps."""

from fractions import Fraction

from ml_collections import ConfigDict

from mdajax.backbones import BACKBONES, Backbone, find_backbone
from mdajax.config.augmentations import augmentation_names, head_names
from mdajax.config.fields import changed, options_of, to_fields
from mdajax.config.parts import METHOD_PARTS
from mdajax.data.crops import CropSpec, Size
from mdajax.data.dataset import Dataset
from mdajax.data.sources import find_reader
from mdajax.errors import UserError

MIN_EPOCHS, MAX_EPOCHS = 5, 60

_PHOTO_SIDE = 160


def checked_config(config: ConfigDict) -> ConfigDict:
    """A tidy copy, checked as far as is possible without data or devices."""
    config = changed(config, {})
    # Random weights are not worth keeping frozen.
    thawed = {} if config.model.pretrained else {"model.frozen_blocks": -1}
    config = changed(config, {"augmentations": ",".join(augmentation_names(config)), **thawed})
    find_reader(config.data.name)
    for registry in METHOD_PARTS:
        registry.find(to_fields(config)[registry.field])
    _check_heads(config)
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


def backbone_options(config: ConfigDict) -> dict:
    name = config.model.name
    return options_of(config, name, BACKBONES[name].options) if name in BACKBONES else {}


def resolved_config(config: ConfigDict, dataset: Dataset) -> ConfigDict:
    """With the `epochs`, `batch_size` and `steps` that a run on this data will use."""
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
    if training_crop(config, dataset.size).size != dataset.size:
        fields["crop.padding"] = 0  # Photos are cropped as they are decoded.
    if heads == 1:
        fields["selection.runs"] = 0  # There is nothing to choose.
    return changed(config, fields)


def training_crop(config: ConfigDict, own_size: Size | None) -> CropSpec:
    side = config.data.image_size
    size = (side, side) if side else own_size or (_PHOTO_SIDE, _PHOTO_SIDE)
    if size == own_size:
        return CropSpec(size)
    return CropSpec(size, config.crop.eval_share, config.crop.min_area)


def evaluation_crop(config: ConfigDict, own_size: Size | None) -> CropSpec:
    """Random crops enlarge things, so a larger picture suits the network (Touvron 2019)."""
    crop = training_crop(config, own_size)
    side = int(crop.size[0] * config.data.eval_scale)
    side -= side % backbone_of(config).stride
    if crop.size == own_size or side <= crop.size[0]:
        return crop.for_evaluation()
    return CropSpec((side, side), crop.crop_share)


def _check_heads(config: ConfigDict) -> None:
    blocks, heads = len(backbone_of(config).stages(1)) - 2, len(head_names(config))
    for name in "shared_blocks", "frozen_blocks":
        if config.model[name] > blocks:
            raise UserError(
                f"model.{name} must be from -1 to {blocks} for {config.model.name},"
                f" got {config.model[name]}."
            )
    if config.selection.head >= heads:
        raise UserError(
            f"selection.head must be from 0 to {heads - 1} with these augmentations and this"
            f" method, got {config.selection.head}."
        )
