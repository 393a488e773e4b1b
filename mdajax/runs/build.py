"""Turns a config into the objects of one experiment."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from mdajax import augment
from mdajax.config.augmentations import AUGMENTATIONS, augmentation_names, head_names
from mdajax.config.experiment import RUN_FORMAT, Experiment
from mdajax.config.fields import changed, options_of
from mdajax.config.parts import BETAS, LOSSES, OPTIMIZERS, SCHEDULES
from mdajax.data.arrays import with_copies_grouped
from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Dataset
from mdajax.data.sources import READERS, load_dataset
from mdajax.data.splits import hold_out
from mdajax.data.streams import centre_crops
from mdajax.inference.pretrained import starting_variables
from mdajax.models.networks import MultiHead, Normalization, Variables, stage_names
from mdajax.registry import Registry, parameters
from mdajax.runs import format1, plan
from mdajax.runs.framing import crops_of
from mdajax.runs.start import with_start
from mdajax.shards import Shards
from mdajax.training import devices, optimizers
from mdajax.training.recipe import Recipe
from mdajax.training.steps import with_metrics

DEFAULT_VALIDATION_SHARE = 0.2
_MEASURED_PIXELS = 2**20


def build_experiment(
    config: ConfigDict, dataset: Dataset | None = None, format_version: int = RUN_FORMAT
) -> Experiment:
    """Checks all that it can before it reads or downloads the data. Nothing is compiled."""
    config = plan.checked_config(changed(config, format1.FIELDS if format_version == 1 else {}))
    config, dataset, start = with_start(config, dataset or read_data(config))
    config = plan.with_blocks_counted(config)
    dataset = _with_validation(config, dataset, format_version)
    crops = crops_of(config, dataset, start)
    config = plan.resolved_config(config, dataset, crops[0])
    names, by_count = dataset.class_names, format_version == 1
    pretrained = starting_variables(start, names, by_count=by_count) if start else {}
    recipe = _recipe(config, dataset, crops[0], pretrained)
    return Experiment(config, dataset, *crops, recipe, head_names(config), format_version, start)


def read_data(config: ConfigDict) -> Dataset:
    """The config's data set, before anything is held out."""
    return load_dataset(config.data.name, config.data.dir, config.data.groups, config.data.labels)


def build_part(registry: Registry, name: str, config: ConfigDict, /, **known: Any) -> Any:
    part = registry.find(name)
    steps = parameters(part.value).get("steps")
    if steps and steps.default is steps.empty:  # With a default, it means something else.
        known["steps"] = max(config.steps, 1)
    return part.build(options_of(config, name, part.options), **known)


def build_augmentation(name: str, config: ConfigDict, dataset: Dataset, shards: Shards) -> Any:
    known = {"config": config, "dataset": dataset, "shards": shards, "fill": dataset.mean}
    return build_part(
        AUGMENTATIONS, name, config, **known if AUGMENTATIONS[name].is_shipped else {}
    )


def build_augmenters(
    config: ConfigDict, dataset: Dataset, shards: Shards
) -> tuple[augment.Augmenter, ...]:
    """One for each head. Every view starts with a crop and flip of its own."""
    names = augmentation_names(config)
    parts = [build_augmentation(name, config, dataset, shards) for name in names]
    if config.method == "baseline1":
        parts = [augment.one_of(*parts)]
    elif config.method == "baseline2":
        mixes = [AUGMENTATIONS[name].mixes for name in names]
        mixers, others = (
            [p for p, m in zip(parts, mixes, strict=True) if m is w] for w in (True, False)
        )
        parts = [augment.chain(*others, *([augment.one_of(*mixers)] if mixers else []))]
    base: list[Any] = [partial(augment.random_crop, padding=config.crop.padding)]
    base += [augment.random_flip] if config.crop.flip and not config.crop.alternate_flip else []
    return tuple(augment.chain(*base, part) for part in parts)


def _with_validation(config: ConfigDict, dataset: Dataset, format_version: int) -> Dataset:
    share, is_probe = config.data.validation_share, plan.is_probe_alone(config)
    # Fine-tuning needs validation images to calibrate on, where a probe has its folds.
    is_tested = "test" in dataset.splits and (is_probe or not config.probe.enabled)
    if "validation" in dataset.splits or (is_tested and not share):
        return dataset
    if READERS.is_users(config.data.name) and config.data.groups != "identical":
        dataset = with_copies_grouped(dataset)
    if is_probe and not share:
        hold_out(dataset, DEFAULT_VALIDATION_SHARE, 0)  # It refuses data with nothing to measure.
        return dataset
    split = format1.hold_out if format_version == 1 else hold_out
    return split(dataset, share or DEFAULT_VALIDATION_SHARE, config.data.split_seed)


def _recipe(config: ConfigDict, dataset: Dataset, crop: CropSpec, pretrained: Variables) -> Recipe:
    augmenters = build_augmenters(config, dataset, Shards())
    bfloat16 = (
        devices.has_bfloat16() if config.precision == "auto" else config.precision == "bfloat16"
    )
    model = MultiHead(
        plan.backbone_of(config).stages(dataset.num_classes),
        Normalization(dataset.mean, dataset.std),
        num_heads=len(augmenters),
        shared_blocks=config.model.shared_blocks,
        dtype=jnp.bfloat16 if bfloat16 and devices.platform() != "cpu" else jnp.float32,
        tta=config.data.tta,
    )
    is_scaled = config.optimizer.family_rate and config.model.pretrained
    scale = plan.backbone_of(config).tuning_rate if is_scaled else 1.0
    scaled = {**config.optimizer, "learning_rate": scale * config.optimizer.learning_rate}
    rate = build_part(SCHEDULES, config.optimizer.schedule, config, **scaled)
    return Recipe(
        model,
        augmenters,
        _optimizer(config, rate, config.optimizer.classifier_factor / scale),
        build_part(BETAS, config.beta.schedule, config, **config.beta),
        dataset.num_classes,
        loss=_loss(config),
        learning_rate=rate,
        bfloat16=bfloat16,
        pool_views=config.model.batch_norm == "pooled",
        label_smoothing=config.label_smoothing,
        # Dropout would blur what heads teach each other (Hu et al. 2022, section IV.B).
        dropout=config.model.dropout if len(augmenters) == 1 else 0.0,
        micro_batches=config.micro_batches,
        pretrained=pretrained,
        measured=partial(_measured, config, dataset, crop),
        frozen=stage_names(model.stages)[: config.model.frozen_blocks + 1],
        average_decay=config.average.decay,
    )


def _measured(config: ConfigDict, dataset: Dataset, crop: CropSpec) -> Variables:
    if not (from_images := plan.backbone_of(config).from_images):
        return {}
    train = dataset.train
    count = min(len(train), max(1, _MEASURED_PIXELS // math.prod(crop.size)))
    rows = np.linspace(0, len(train) - 1, count).astype(int)
    images = next(centre_crops(train, crop, rows[None])) / np.float32(255)
    return from_images((images - dataset.mean) / dataset.std)


def _optimizer(
    config: ConfigDict, rate: optax.Schedule, classifier_factor: float
) -> optax.GradientTransformation:
    settings, is_norm = config.optimizer, plan.backbone_of(config).is_norm
    mask = optimizers.mask(lambda path: settings.decay_batch_norm or not is_norm(path))
    known = {**settings, "learning_rate": rate, "decay_mask": mask}
    optimizer = build_part(OPTIMIZERS, settings.name, config, **known)
    clips_itself = "clip_norm" in parameters(OPTIMIZERS[settings.name].value)
    clip = optimizers.clip(0 if clips_itself else settings.clip_norm)
    # A checkpoint names the optimiser's state by its place in this chain.
    return optax.chain(clip, optimizer, optimizers.scale_classifier(classifier_factor))


def _loss(config: ConfigDict) -> Callable[..., Any]:
    power = {"sum": 0, "mean_over_views": 1, "mean": 2}[config.loss.reduction]
    known = {**config.loss, "mutual_weight": config.mutual_weight}
    loss = build_part(LOSSES, config.loss.name, config, **known)

    def reduced(logits: Any, labels: Any, beta: Any) -> Any:
        losses, metrics = with_metrics(loss(logits, labels, beta))
        return losses / len(labels) ** power, metrics

    return reduced
