"""Turns a config into the objects of one experiment, refusing what cannot work."""

import dataclasses

import jax.numpy as jnp
from ml_collections import ConfigDict

from mdajax import beta
from mdajax.data.dataset import IMAGENET_MEAN, IMAGENET_STD, Dataset
from mdajax.data.pictures import Framing, Size
from mdajax.data.sources import find_reader, load_dataset
from mdajax.data.splits import hold_out
from mdajax.errors import UserError
from mdajax.experiments.budget import check_batch_size, resolve_budget
from mdajax.experiments.settings import from_fields, to_fields
from mdajax.experiments.views import augmentation_names, build_augmenters, head_names
from mdajax.losses import multi_da_loss
from mdajax.models.backbones import Backbone, find_backbone
from mdajax.models.networks import MultiHead, Normalization, Variables, stage_names
from mdajax.models.pretrained import pretrained_variables
from mdajax.training import devices
from mdajax.training.optimizers import make_optimizer
from mdajax.training.state import Loss, Recipe

_PHOTO_SIDE, _NETWORK_STRIDE = 160, 32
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
    def eval_framing(self) -> Framing:
        """Random crops enlarge things, so a larger picture suits the network (Touvron 2019)."""
        side = int(self.framing.size[0] * self.config.data.eval_scale)
        side -= side % _NETWORK_STRIDE
        if self.framing.size == self.dataset.size or side <= self.framing.size[0]:
            return self.framing.for_evaluation()
        return Framing((side, side), self.framing.crop_share)

    @property
    def sources(self) -> list[int]:
        """Which of a step's batches of images each view is made from."""
        return [k * (self.config.sources == "distinct") for k in range(len(self.head_names))]

    @property
    def watched_split(self) -> str:
        """The split evaluated during training."""
        return "validation" if "validation" in self.dataset.splits else "test"


def checked_config(config: ConfigDict) -> ConfigDict:
    """A tidy copy, checked as far as is possible without data or devices."""
    config = from_fields(to_fields(config))
    config.augmentations = ",".join(augmentation_names(config))
    if not config.model.pretrained:
        config.model.frozen_blocks = -1  # Random weights are not worth keeping.
    find_reader(config.data.name)
    _check_heads(config, find_backbone(config.model.name), len(head_names(config)))
    return config


def build_experiment(config: ConfigDict, dataset: Dataset | None = None) -> Experiment:
    """Checks all that it can before it reads or downloads the data. Nothing is compiled."""
    config = checked_config(config)
    _check_platform(config)
    check_batch_size(config)
    min_side = _framing(config, None).min_side
    dataset = dataset or load_dataset(config.data.name, config.data.dir, min_side)
    dataset = _with_validation(config, dataset)
    if config.model.pretrained:
        dataset = dataclasses.replace(dataset, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    framing = _framing(config, dataset.size)
    if framing.size != dataset.size:
        config.crop.padding = 0  # Photos are cropped as they are decoded.
    heads = head_names(config)
    if len(heads) == 1:
        config.selection.runs = 0  # There is nothing to choose.
    resolve_budget(config, len(dataset.train), len(heads))
    return Experiment(config, dataset, framing, _recipe(config, dataset), heads)


def _with_validation(config: ConfigDict, dataset: Dataset) -> Dataset:
    share = config.data.validation_share
    if "validation" in dataset.splits or (not share and "test" in dataset.splits):
        return dataset
    return hold_out(dataset, share or _DEFAULT_VALIDATION_SHARE, config.data.split_seed)


def _framing(config: ConfigDict, own_size: Size | None) -> Framing:
    side = config.data.image_size
    size = (side, side) if side else own_size or (_PHOTO_SIDE, _PHOTO_SIDE)
    if size == own_size:
        return Framing(size)
    return Framing(size, config.crop.eval_share, config.crop.min_area)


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
        make_optimizer(steps=config.steps, **config.optimizer),
        _beta_schedule(config),
        dataset.num_classes,
        loss=_loss(config),
        pool_views=config.model.batch_norm == "pooled",
        label_smoothing=config.label_smoothing,
        # Dropout would blur what heads teach each other (Hu et al. 2022, section IV.B).
        dropout=config.model.dropout if len(augmenters) == 1 else 0.0,
        micro_batches=config.micro_batches,
        pretrained=_pretrained(config, dataset.num_classes),
        frozen=stage_names(model.stages)[: config.model.frozen_blocks + 1],
        average_decay=config.average.decay,
    )


def _loss(config: ConfigDict) -> Loss:
    power = {"sum": 0, "mean_over_views": 1, "mean": 2}[config.loss.reduction]
    options = {
        "mutual_weight": config.mutual_weight,
        "temperature": config.loss.temperature,
        "ensemble_teacher": config.loss.teacher == "ensemble",
    }
    return lambda logits, labels, beta: (
        multi_da_loss(logits, labels, beta, **options) / len(labels) ** power
    )


def _pretrained(config: ConfigDict, num_classes: int) -> Variables:
    source = config.model.pretrained
    return pretrained_variables(source, config.model.name, num_classes) if source else {}


def _check_heads(config: ConfigDict, backbone: Backbone, num_heads: int) -> None:
    blocks = len(backbone(1)) - 2
    for name in "shared_blocks", "frozen_blocks":
        if config.model[name] > blocks:
            raise UserError(
                f"model.{name} must be from -1 to {blocks} for {config.model.name},"
                f" got {config.model[name]}."
            )
    if config.selection.head >= num_heads:
        raise UserError(
            f"selection.head must be from 0 to {num_heads - 1} with these augmentations and this"
            f" method, got {config.selection.head}."
        )


def _check_platform(config: ConfigDict) -> None:
    if config.platform not in ("auto", devices.platform()):
        raise UserError(
            f"platform={config.platform}, but JAX found {devices.describe()}. Install the cuda or"
            " tpu extra on a machine that has the device, or set platform=auto."
        )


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
