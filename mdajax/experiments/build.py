"""Turns a config into the objects of one experiment, refusing what cannot work."""

import dataclasses
from fractions import Fraction

import jax.numpy as jnp
from ml_collections import ConfigDict

from mdajax import beta
from mdajax.data.dataset import Dataset
from mdajax.data.pictures import Framing
from mdajax.data.sources import find_reader, load_dataset
from mdajax.data.splits import hold_out
from mdajax.errors import UserError
from mdajax.experiments.settings import from_fields, to_fields
from mdajax.experiments.views import MIXING, augmentation_names, build_augmenters, head_names
from mdajax.models.backbones import Backbone, find_backbone
from mdajax.models.networks import MultiHead, Normalization
from mdajax.training import devices
from mdajax.training.optimizers import nesterov_sgd
from mdajax.training.state import Recipe

_PHOTO_SIDE, _PHOTO_CROP_SHARE = 160, 0.875
_DEFAULT_VALIDATION_SHARE = 0.2


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A checked config, with `steps` worked out, and what was built from it."""

    config: ConfigDict
    dataset: Dataset
    framing: Framing
    recipe: Recipe
    head_names: tuple[str, ...]

    @property
    def views_per_step(self) -> int:
        return self.config.batch_size * len(self.head_names)

    @property
    def watched_split(self) -> str:
        """The split evaluated during training."""
        return "validation" if "validation" in self.dataset.splits else "test"


def checked_config(config: ConfigDict) -> ConfigDict:
    """A tidy copy, checked as far as is possible without data or devices."""
    config = from_fields(to_fields(config))
    config.augmentations = ",".join(augmentation_names(config))
    find_reader(config.data.name)
    _check_heads(config, find_backbone(config.model.name), len(head_names(config)))
    return config


def build_experiment(config: ConfigDict, dataset: Dataset | None = None) -> Experiment:
    """Checks all that it can before it reads or downloads the data. Nothing is compiled."""
    config = checked_config(config)
    _check_devices(config)
    dataset = dataset or load_dataset(config.data.name, config.data.dir)
    if config.data.validation_share or len(dataset.splits) == 1:
        share = config.data.validation_share or _DEFAULT_VALIDATION_SHARE
        dataset = hold_out(dataset, share, config.data.split_seed)
    framing = _framing(config, dataset)
    if framing.size != dataset.size:
        config.crop.padding = 0  # Photos are cropped as they are decoded.
    heads = head_names(config)
    if len(heads) == 1:
        config.selection.runs = 0  # There is nothing to choose.
    config.steps = _count_steps(config, len(dataset.train), len(heads))
    return Experiment(config, dataset, framing, _recipe(config, dataset), heads)


def _framing(config: ConfigDict, dataset: Dataset) -> Framing:
    side = config.data.image_size
    size = (side, side) if side else dataset.size or (_PHOTO_SIDE, _PHOTO_SIDE)
    if size == dataset.size:
        return Framing(size)
    return Framing(size, _PHOTO_CROP_SHARE, config.crop.min_area)


def _recipe(config: ConfigDict, dataset: Dataset) -> Recipe:
    augmenters = build_augmenters(config, dataset)
    model = MultiHead(
        find_backbone(config.model.name)(dataset.num_classes),
        Normalization(dataset.mean, dataset.std),
        num_heads=len(augmenters),
        shared_blocks=config.model.shared_blocks,
        dtype=_dtype(config.precision),
    )
    return Recipe(
        model,
        augmenters,
        nesterov_sgd(steps=config.steps, **config.optimizer),
        _beta_schedule(config),
        dataset.num_classes,
        mutual_weight=config.mutual_weight,
        label_smoothing=config.label_smoothing,
        # Dropout would blur what heads teach each other (Hu et al. 2022, section IV.B).
        dropout=config.model.dropout if len(augmenters) == 1 else 0.0,
        micro_batches=config.micro_batches,
    )


def _check_heads(config: ConfigDict, backbone: Backbone, num_heads: int) -> None:
    blocks = len(backbone(1)) - 2
    if config.model.shared_blocks > blocks:
        raise UserError(
            f"model.shared_blocks must be from -1 to {blocks} for {config.model.name},"
            f" got {config.model.shared_blocks}."
        )
    if config.selection.head >= num_heads:
        raise UserError(
            f"selection.head must be from 0 to {num_heads - 1} with these augmentations and this"
            f" method, got {config.selection.head}."
        )


def _check_devices(config: ConfigDict) -> None:
    if config.platform not in ("auto", devices.platform()):
        raise UserError(
            f"platform={config.platform}, but JAX found {devices.describe()}. Install the cuda or"
            " tpu extra on a machine that has the device, or set platform=auto."
        )
    count, unit = devices.count(), devices.count() * config.micro_batches
    # A device mixes within its own share, so a share of one would quietly switch mixing off.
    mixes = count > 1 and MIXING.intersection(augmentation_names(config))
    least = max(unit, 2 * count) if mixes else unit
    if config.batch_size % unit or config.batch_size < least:
        raise UserError(
            f"batch_size={config.batch_size} cannot be shared among {devices.describe()} with"
            f" micro_batches={config.micro_batches}. Use a multiple of {unit} that is at least"
            f" {least}."
        )


def _count_steps(config: ConfigDict, examples: int, num_heads: int) -> int:
    per_epoch = examples // config.batch_size
    if not per_epoch:
        raise UserError(
            f"batch_size={config.batch_size} is more than the {examples:,} training examples."
            " Use a smaller one."
        )
    steps = config.steps or Fraction(str(config.epochs)) * per_epoch // num_heads
    if not 0 < steps < 2**31:
        raise UserError(
            f"epochs={config.epochs:g} gives {steps:,} steps, at {per_epoch:,} batches an epoch"
            f" shared by {num_heads} heads. Change epochs or batch_size, or set steps."
        )
    return steps


def _dtype(precision: str) -> jnp.dtype:
    if precision == "auto":
        precision = "float32" if devices.platform() == "cpu" else "bfloat16"
    return jnp.dtype(precision)


def _beta_schedule(config: ConfigDict) -> beta.BetaSchedule:
    return {
        "adaptive": beta.adaptive_beta(config.beta.momentum),
        "fixed": beta.fixed_beta(config.beta.value),
        "linear": beta.linear_beta(config.steps),
    }[config.beta.schedule]
