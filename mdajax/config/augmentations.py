"""Augmentations by name. The options of each are config fields, with its function's defaults."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from ml_collections import ConfigDict

from mdajax import augment
from mdajax.augment.erasing import MIN_ERASED_AREA
from mdajax.augment.learned_policies import POLICIES
from mdajax.augment.magnitudes import TABLES
from mdajax.augment.mixing import MIN_ALPHA
from mdajax.augment.protocol import Augmenter, AugmentFn
from mdajax.augment.teach.augmenter import TeachAugment
from mdajax.augment.teach.teachers import Teacher, fixed_teacher, moving_average_teacher
from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.data.dataset import Dataset
from mdajax.errors import UserError, some_of
from mdajax.inference.heads import load_model
from mdajax.registry import Registry, Setting, default_of, parameters
from mdajax.shards import Shards

MAX_AUGMENTATIONS = 16
_EPOCHS_TO_OVERFIT = 30  # In fewer, more than shifts and flips only slows a run down.

AUGMENTATIONS = Registry("augmentation")


def register_augmentation(
    name: str, augmentation: Callable[..., Any] | Augmenter, *, mixes: bool = False
) -> None:
    """Makes `name` a choice in `augmentations`, and its keyword-only options config fields.

    Args:
        augmentation: a JAX function `(key, images, labels, *, options) -> (images, labels)` of
            [B, H, W, 3] floats in [0, 1] and [B, C] class probabilities, or an `Augmenter`.
        mixes: whether it mixes examples, so that Baseline 2 treats it as it does Mixup.
    """
    if not (callable(augmentation) or isinstance(augmentation, Augmenter)):
        raise UserError(f"The augmentation {name!r} must be a function (key, images, labels).")
    AUGMENTATIONS.add(name, augmentation, mixes=mixes)


def augmentation_names(config: ConfigDict) -> list[str]:
    """The names in `config.augmentations`, in order."""
    if config.augmentations == "auto" and "auto" not in AUGMENTATIONS:
        return ["randaugment" if config.epochs >= _EPOCHS_TO_OVERFIT else "none"]
    names = [name.strip() for name in config.augmentations.split(",")]
    if len([AUGMENTATIONS.find(name) for name in names]) > MAX_AUGMENTATIONS:
        raise UserError(f"augmentations may list at most {MAX_AUGMENTATIONS} names.")
    return names


def head_names(config: ConfigDict) -> tuple[str, ...]:
    """One name for each head, and so for each view."""
    names = tuple(augmentation_names(config))
    return names if config.method == "multi_da" else (config.method,)


def _randaugment(*, table: str = "efficientnet", num_ops: int = 1, magnitude: float = 6.0) -> Any:
    return partial(augment.randaugment, table=table, num_ops=num_ops, magnitude=magnitude)


def _autoaugment(dataset: Dataset, *, policy: str = "auto") -> AugmentFn:
    by_size = "cifar10" if dataset.size else "imagenet"
    return partial(augment.autoaugment, policy=by_size if policy == "auto" else policy)


def _teachaugment(
    config: ConfigDict,
    dataset: Dataset,
    shards: Shards,
    *,
    teacher: str = "",
    teacher_rate: float = default_of(moving_average_teacher, "rate"),
    snapshot_share: float = 0.05,
    **settings: Any,
) -> Augmenter:
    """The learned stage, then Cutout, which the augmenter's own updates never see."""
    learned = TeachAugment(
        snapshot_every=max(1, round(snapshot_share * config.steps)) if snapshot_share else 0,
        teacher=_saved_teacher(teacher, dataset, shards)
        if teacher
        else moving_average_teacher(teacher_rate),
        shards=shards,
        **settings,
    )
    cutout = partial(augment.cutout, side=config.cutout.side, fill=dataset.mean)
    return augment.chain(learned.augmenter(), cutout)


def _saved_teacher(folder: str, dataset: Dataset, shards: Shards) -> Teacher:
    model = load_model(folder)
    if model.class_names != dataset.class_names:
        raise UserError(
            f"The teacher in {folder} has the classes {some_of(model.class_names)}, which are not"
            f" the data's {some_of(dataset.class_names)} in the same order. Train one on this data,"
            " or leave teachaugment.teacher empty."
        )

    def logits(variables: Any, images: Any) -> Any:
        return with_fast_convolutions(
            partial(model.network.apply, variables, images), training=True
        )

    return fixed_teacher(lambda own, x: shards.apply(partial(logits, own), x), model.variables)


def _ship(name: str, function: Any, *, mixes: bool = False, **options: Setting) -> None:
    """Each option takes its default from the function, or else from TeachAugment's class."""
    known = {**parameters(TeachAugment), **parameters(function)}
    settings = {k: dataclasses.replace(own, default=known[k].default) for k, own in options.items()}
    AUGMENTATIONS.add(name, function, settings, is_shipped=True, mixes=mixes)


_option = partial(Setting, None)
_FACTOR = _option("Its factor lies within this of 1.", high=1)

_ship("none", lambda key, images, labels: (images, labels))
_ship(
    "randaugment",
    _randaugment,
    num_ops=_option("Operations for each image.", high=100),
    magnitude=_option("Their strength, from 0 to 10.", high=10),
    table=_option("What the magnitude means for each operation.", choices=tuple(TABLES)),
)
_ship(
    "mixup",
    augment.mixup,
    mixes=True,
    alpha=_option("Mixup draws its shares from Beta(alpha, alpha).", low=MIN_ALPHA),
    per_batch=_option("Draw one share for the batch, not for each example."),
)
_ship(
    "cutmix",
    augment.cutmix,
    mixes=True,
    alpha=_option("CutMix draws its areas from Beta(alpha, alpha).", low=MIN_ALPHA),
    per_batch=_option("Draw one box for the batch, not for each example."),
)
_ship(
    "cutout",
    augment.cutout,
    side=_option("Of Cutout's square, alone or after TeachAugment.", high=2048),
)
_ship("trivial_augment", augment.trivial_augment)
_ship(
    "autoaugment",
    _autoaugment,
    policy=_option("Auto is cifar10 for small images.", choices=("auto", *POLICIES)),
)
_ship(
    "augmix",
    augment.augmix,
    severity=_option("The greatest strength of an operation.", low=0.1, high=10),
    width=_option("Chains of operations to blend.", low=1, high=16),
)
_ship(
    "random_erasing",
    partial(augment.random_erasing, max_area=0.33),
    probability=_option("An image's chance of a box.", high=1),
    max_area=_option("The most that a box hides.", low=MIN_ERASED_AREA, high=1),
)
_ship(
    "color_jitter",
    augment.color_jitter,
    brightness=_FACTOR,
    contrast=_FACTOR,
    saturation=_FACTOR,
    hue=_option("The greatest shift, in turns of the wheel.", high=0.5),
)
_ship(
    "teachaugment",
    _teachaugment,
    teacher=_option("A saved model; empty is the target's moving average."),
    teacher_rate=_option("The moving average's final rate.", high=1),
    teacher_weight=_option("Factor on the teacher's loss."),
    colour_weight=_option("Factor on the sliced-Wasserstein term."),
    non_saturating=_option("If false, maximise the target's loss directly."),
    smoothing=_option("Of the labels in the non-saturating loss.", high=1),
    n_inner=_option("Train steps for each update of the augmenter.", low=1),
    learning_rate=_option("Of the augmenter's AdamW."),
    weight_decay=_option("Of the augmenter's AdamW."),
    snapshot_share=_option(
        "Share of the run between replay snapshots; 0 switches replay off.", high=1
    ),
    replay_size=_option("The most snapshots kept.", low=1, high=1000),
    replay_decay=_option("A snapshot's chance over the next one's.", high=1),
)
