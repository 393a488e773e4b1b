"""Turns a config into the objects of one experiment, refusing what cannot work."""

import dataclasses
from fractions import Fraction

import jax.numpy as jnp
from ml_collections import ConfigDict

from mdajax import beta
from mdajax.data.dataset import Dataset
from mdajax.data.sources import load_dataset
from mdajax.errors import UserError
from mdajax.experiments.settings import from_fields, to_fields
from mdajax.experiments.views import MIXING, augmentation_names, build_views
from mdajax.models.backbones import Backbone, find_backbone
from mdajax.models.networks import MultiHead, Normalization
from mdajax.training import devices
from mdajax.training.optimizers import nesterov_sgd
from mdajax.training.state import Recipe


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A checked config, with `steps` worked out, and what was built from it."""

    config: ConfigDict
    dataset: Dataset
    recipe: Recipe
    head_names: tuple[str, ...]

    @property
    def views_per_step(self) -> int:
        return self.config.batch_size * len(self.head_names)


def build_experiment(config: ConfigDict) -> Experiment:
    """Checks all that it can before it reads or downloads the data. Nothing is compiled."""
    config = from_fields(to_fields(config))
    config.augmentations = ",".join(augmentation_names(config))
    head_names, augmenters = zip(*build_views(config), strict=True)
    backbone = find_backbone(config.model.name)
    _check_heads(config, backbone, len(head_names))
    _check_devices(config)

    dataset = load_dataset(config.data.name, config.data.dir)
    config.steps = _count_steps(config, len(dataset.train), len(head_names))
    model = MultiHead(
        backbone(dataset.num_classes),
        Normalization(dataset.mean, dataset.std),
        num_heads=len(head_names),
        shared_blocks=config.model.shared_blocks,
        dtype=_dtype(config.precision),
    )
    recipe = Recipe(
        model,
        augmenters,
        nesterov_sgd(steps=config.steps, **config.optimizer),
        _beta_schedule(config),
        dataset.num_classes,
        config.mutual_weight,
        config.label_smoothing,
    )
    return Experiment(config, dataset, recipe, head_names)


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
    count = devices.count()
    # A device mixes within its own share, so a share of one would quietly switch mixing off.
    least = 2 * count if count > 1 and MIXING.intersection(augmentation_names(config)) else count
    if config.batch_size % count or config.batch_size < least:
        raise UserError(
            f"batch_size={config.batch_size} cannot be shared among {count} devices. Use a multiple"
            f" of {count} that is at least {least}."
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
