"""Turns a config into the objects of one experiment, refusing what cannot work."""

import dataclasses

import jax.numpy as jnp
from ml_collections import ConfigDict

from mdajax import beta
from mdajax.config.settings import from_fields, to_fields
from mdajax.data.arrays import with_copies_grouped
from mdajax.data.crops import CropSpec, Size
from mdajax.data.dataset import IMAGENET_MEAN, IMAGENET_STD, Dataset
from mdajax.data.imagenet import are_imagenets
from mdajax.data.order import Order
from mdajax.data.sources import READERS, find_reader, load_dataset
from mdajax.data.splits import hold_out
from mdajax.errors import UserError
from mdajax.losses import multi_da_loss
from mdajax.models.backbones import Backbone, find_backbone
from mdajax.models.networks import MultiHead, Normalization, Variables, stage_names
from mdajax.models.pretrained import pretrained_variables
from mdajax.runs import format1
from mdajax.runs.budget import check_batch_size, resolve_budget
from mdajax.runs.views import augmentation_names, build_augmenters, head_names
from mdajax.training import devices
from mdajax.training.optimizers import make_optimizer
from mdajax.training.state import Loss, Recipe

RUN_FORMAT = 2

_PHOTO_SIDE, _NETWORK_STRIDE = 160, 32
_DEFAULT_VALIDATION_SHARE = 0.2


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A checked config, with `steps` worked out, and what was built from it."""

    config: ConfigDict
    dataset: Dataset
    framing: CropSpec
    recipe: Recipe
    head_names: tuple[str, ...]
    format_version: int = RUN_FORMAT

    @property
    def views_per_step(self) -> int:
        return self.config.batch_size * len(self.head_names)

    @property
    def eval_framing(self) -> CropSpec:
        """Random crops enlarge things, so a larger picture suits the network (Touvron 2019)."""
        side = int(self.framing.size[0] * self.config.data.eval_scale)
        side -= side % _NETWORK_STRIDE
        if self.framing.size == self.dataset.size or side <= self.framing.size[0]:
            return self.framing.for_evaluation()
        return CropSpec((side, side), self.framing.crop_share)

    @property
    def order(self) -> Order:
        config, labels = self.config, self.dataset.train.labels
        sources = [k * (config.sources == "distinct") for k in range(len(self.head_names))]
        return Order(labels, config.batch_size, config.seed, sources, config.data.balance)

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


def read_data(config: ConfigDict) -> Dataset:
    """The config's data set, before anything is held out."""
    options = {"min_side": _framing(config, None).min_side, "grouping": config.data.groups}
    return load_dataset(config.data.name, config.data.dir, **options)


def build_experiment(
    config: ConfigDict, dataset: Dataset | None = None, format_version: int = RUN_FORMAT
) -> Experiment:
    """Checks all that it can before it reads or downloads the data. Nothing is compiled."""
    config = checked_config(
        from_fields(to_fields(config) | (format1.FIELDS if format_version == 1 else {}))
    )
    check_batch_size(config)
    dataset = _with_validation(config, dataset or read_data(config), format_version)
    if config.model.pretrained:
        dataset = dataclasses.replace(dataset, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    framing = _framing(config, dataset.size)
    if framing.size != dataset.size:
        config.crop.padding = 0  # Photos are cropped as they are decoded.
    heads = head_names(config)
    if len(heads) == 1:
        config.selection.runs = 0  # There is nothing to choose.
    resolve_budget(config, len(dataset.train), len(heads))
    return Experiment(
        config, dataset, framing, _recipe(config, dataset, format_version), heads, format_version
    )


def _with_validation(config: ConfigDict, dataset: Dataset, format_version: int) -> Dataset:
    share = config.data.validation_share
    if "validation" in dataset.splits or (not share and "test" in dataset.splits):
        return dataset
    if config.data.name in READERS.own and config.data.groups != "identical":
        dataset = with_copies_grouped(dataset)
    split = format1.hold_out if format_version == 1 else hold_out
    return split(dataset, share or _DEFAULT_VALIDATION_SHARE, config.data.split_seed)


def _framing(config: ConfigDict, own_size: Size | None) -> CropSpec:
    side = config.data.image_size
    size = (side, side) if side else own_size or (_PHOTO_SIDE, _PHOTO_SIDE)
    if size == own_size:
        return CropSpec(size)
    return CropSpec(size, config.crop.eval_share, config.crop.min_area)


def _recipe(config: ConfigDict, dataset: Dataset, format_version: int) -> Recipe:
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
        pretrained=_pretrained(config, dataset, format_version),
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


def _pretrained(config: ConfigDict, dataset: Dataset, format_version: int) -> Variables:
    source = config.model.pretrained
    if not source:
        return {}
    variables = pretrained_variables(source, config.model.name, dataset.num_classes)
    if not (are_imagenets(dataset.class_names) or format_version == 1):
        variables["params"].pop("classifier", None)
    return variables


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


def check_platform(config: ConfigDict) -> None:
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
