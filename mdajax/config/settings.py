"""Every config field, with its default, meaning and limits."""

import dataclasses
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from mdajax.augment.erasing import MIN_ERASED_AREA
from mdajax.augment.learned_policies import POLICIES
from mdajax.augment.magnitudes import TABLES
from mdajax.augment.mixing import MIN_ALPHA
from mdajax.data.splits import GROUPINGS
from mdajax.errors import UserError, unknown_name
from mdajax.losses import MAX_TEMPERATURE, MIN_TEMPERATURE

_INT32 = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Setting:
    """One field. Its type is that of its default. An `incidental` one cannot change the result."""

    default: Any
    help: str
    low: float = 0
    high: float = _INT32
    choices: tuple[str, ...] = ()
    incidental: bool = False


SETTINGS = {
    "seed": Setting(0, "Fixes the weights, the data order and the augmentations."),
    "batch_size": Setting(128, "Source images in a step, over all devices.", low=1),
    "shrink_batch": Setting(False, "Use a smaller batch where the data or the devices need one."),
    "epochs": Setting(600.0, "The single-view budget: N heads take 1/N of its steps."),
    "view_budget": Setting(
        0, "With epochs=0: as many epochs as make this many views, but from 5 to 60."
    ),
    "steps": Setting(0, "If positive, the exact number of steps, in place of epochs."),
    "micro_batches": Setting(
        1, "Parts that a batch goes through in turn, to save memory; BatchNorm sees one.", low=1
    ),
    "precision": Setting(
        "auto",
        "Of training; auto is bfloat16 on accelerators and float32 on a CPU.",
        choices=("auto", "float32", "bfloat16"),
    ),
    "platform": Setting(
        "auto",
        "Refuse to run on anything else; auto takes what JAX finds.",
        choices=("auto", "cpu", "gpu", "tpu"),
        incidental=True,
    ),
    "data.name": Setting(
        "cifar100",
        "cifar10, cifar100, tiny_imagenet, imagenet2012, folder, fashion_mini or tfds:NAME.",
    ),
    "data.dir": Setting(
        "",
        "The data set's folder, archive or parent folder; empty downloads CIFAR.",
        incidental=True,
    ),
    "data.image_size": Setting(
        0, "The side to train at; 0 is 160 for photos and their own for small images.", high=2048
    ),
    "data.eval_scale": Setting(
        1.0,
        "Evaluate and predict on photos this much larger, rounded down to a multiple of 32.",
        low=1,
        high=2,
    ),
    "data.extra_eval_size": Setting(0, "If positive, a second side to test at.", high=2048),
    "data.validation_share": Setting(
        0.0,
        "Share held out, unless there is validation data; 0 is none, or 0.2 without test data.",
        high=0.9,
    ),
    "data.split_seed": Setting(0, "Fixes which examples are held out."),
    "data.groups": Setting(
        GROUPINGS[0],
        "What stays on one side of a split: each subfolder of a class, near-copies, or identical"
        " files. Each includes the next.",
        choices=GROUPINGS,
    ),
    "data.balance": Setting(True, "Draw every class equally often, by repeating the rarer ones."),
    "model.name": Setting(
        "wrn28_2",
        "wrnD_K for any valid depth and width, resnet32, densenet40, resnext29_2x32d,"
        " preact_resnet18, resnet18, resnet50 or resnet_rs50.",
    ),
    "model.pretrained": Setting(
        "", "A timm model's name on the Hugging Face hub, or a safetensors file; empty is none."
    ),
    "model.frozen_blocks": Setting(
        -1, "Of pretrained weights: -1 trains all, 0 keeps the stem as it is, and so on.", low=-1
    ),
    "model.batch_norm": Setting(
        "pooled", "What BatchNorm's statistics are of.", choices=("pooled", "per_view")
    ),
    "model.dropout": Setting(
        0.0, "Before the classifier, if there is one head; several have none.", high=0.99
    ),
    "model.shared_blocks": Setting(
        1, "-1 shares nothing, 0 the stem, 1 the stem and one block, and so on.", low=-1
    ),
    "method": Setting(
        "multi_da",
        "A head for each augmentation, or one head with one of the paper's two baselines.",
        choices=("multi_da", "baseline1", "baseline2"),
    ),
    "augmentations": Setting(
        "randaugment,mixup,cutmix",
        "With commas, any of none, randaugment, mixup, cutmix, trivial_augment, autoaugment,"
        " augmix, cutout, random_erasing, color_jitter and teachaugment.",
    ),
    "sources": Setting(
        "shared",
        "Whether a step's views are made from the same images, as in the paper.",
        choices=("shared", "distinct"),
    ),
    "crop.padding": Setting(4, "Most pixels that a small image is shifted by.", high=256),
    "crop.min_area": Setting(0.08, "Least share of a photo in a random crop.", low=0.01, high=1),
    "crop.eval_share": Setting(
        0.875, "Share of a photo's short side that evaluation sees.", low=0.5, high=1
    ),
    "crop.flip": Setting(True, "Mirror half of the images left to right."),
    "randaugment.num_ops": Setting(1, "Operations for each image.", high=100),
    "randaugment.magnitude": Setting(6.0, "Their strength, from 0 to 10.", high=10),
    "randaugment.table": Setting(
        "efficientnet", "What the magnitude means for each operation.", choices=tuple(TABLES)
    ),
    "mixup.alpha": Setting(1.0, "Mixup draws its shares from Beta(alpha, alpha).", low=MIN_ALPHA),
    "mixup.per_batch": Setting(False, "Draw one share for each device's batch, not each example."),
    "cutmix.alpha": Setting(1.0, "CutMix draws its areas from Beta(alpha, alpha).", low=MIN_ALPHA),
    "cutmix.per_batch": Setting(False, "Draw one box for each device's batch, not each example."),
    "cutout.side": Setting(16, "Of Cutout's square, alone or after TeachAugment.", high=2048),
    "autoaugment.policy": Setting(
        "auto", "Auto is cifar10 for small images.", choices=("auto", *POLICIES)
    ),
    "augmix.severity": Setting(3.0, "The greatest strength of an operation.", low=0.1, high=10),
    "augmix.width": Setting(3, "Chains of operations to blend.", low=1, high=16),
    "random_erasing.probability": Setting(0.5, "An image's chance of a box.", high=1),
    "random_erasing.max_area": Setting(
        0.33, "The most that a box hides.", low=MIN_ERASED_AREA, high=1
    ),
    "color_jitter.brightness": Setting(0.4, "Its factor lies within this of 1.", high=1),
    "color_jitter.contrast": Setting(0.4, "Its factor lies within this of 1.", high=1),
    "color_jitter.saturation": Setting(0.4, "Its factor lies within this of 1.", high=1),
    "color_jitter.hue": Setting(0.1, "The greatest shift, in turns of the wheel.", high=0.5),
    "teachaugment.teacher": Setting("", "A saved model; empty is the target's moving average."),
    "teachaugment.teacher_rate": Setting(0.999, "The moving average's final rate.", high=1),
    "teachaugment.teacher_weight": Setting(1.0, "Factor on the teacher's loss."),
    "teachaugment.colour_weight": Setting(10.0, "Factor on the sliced-Wasserstein term."),
    "teachaugment.non_saturating": Setting(True, "If false, maximise the target's loss directly."),
    "teachaugment.smoothing": Setting(0.1, "Of the labels in the non-saturating loss.", high=1),
    "teachaugment.n_inner": Setting(5, "Train steps for each update of the augmenter.", low=1),
    "teachaugment.learning_rate": Setting(1e-3, "Of the augmenter's AdamW."),
    "teachaugment.weight_decay": Setting(1e-2, "Of the augmenter's AdamW."),
    "teachaugment.snapshot_share": Setting(
        0.05, "Share of the run between replay snapshots; 0 switches replay off.", high=1
    ),
    "teachaugment.replay_size": Setting(20, "The most snapshots kept.", low=1, high=1000),
    "teachaugment.replay_decay": Setting(0.9, "A snapshot's chance over the next one's.", high=1),
    "label_smoothing": Setting(0.0, "Share of each label spread over all classes.", high=1),
    "mutual_weight": Setting(1.0, "Factor on the mutual loss; 0 leaves only the self loss."),
    "loss.reduction": Setting(
        "sum",
        "The sum of the N x N terms, or that over N, or over N x N.",
        choices=("sum", "mean_over_views", "mean"),
    ),
    "loss.temperature": Setting(
        1.0, "Of the distilled term.", low=MIN_TEMPERATURE, high=MAX_TEMPERATURE
    ),
    "loss.teacher": Setting(
        "own", "A view's own head, or the mean of all heads.", choices=("own", "ensemble")
    ),
    "beta.schedule": Setting(
        "adaptive", "How beta moves.", choices=("adaptive", "fixed", "linear")
    ),
    "beta.value": Setting(0.6, "Beta under the fixed schedule.", high=1),
    "beta.momentum": Setting(0.9, "Momentum of the adaptive schedule.", high=1),
    "optimizer.name": Setting("sgd", "SGD has Nesterov momentum.", choices=("sgd", "adamw")),
    "optimizer.learning_rate": Setting(0.1, "The peak of the cosine schedule.", high=math.inf),
    "optimizer.classifier_factor": Setting(1.0, "The classifier's rate over that of the rest."),
    "optimizer.momentum": Setting(0.9, "SGD's momentum, or AdamW's first.", high=1),
    "optimizer.weight_decay": Setting(5e-4, "Coupled L2 decay for SGD, decoupled for AdamW."),
    "optimizer.decay_batch_norm": Setting(True, "Decay BatchNorm's scales and offsets too."),
    "optimizer.clip_norm": Setting(0.0, "Limit on the gradient's norm, with L2; 0 is none."),
    "optimizer.warmup_share": Setting(0.0, "Share of the run in which the rate rises.", high=1),
    "average.decay": Setting(
        0.0, "Above 0: evaluate and export a moving average of the weights, such as 0.999.", high=1
    ),
    "selection.head": Setting(0, "The head to export, unless held-out data can choose one."),
    "selection.runs": Setting(0, "Runs on an 80/20 split that choose the head first.", high=100),
    "profile": Setting(
        False, "Write a JAX profiler trace of five steps to profile/.", incidental=True
    ),
    "log_every_steps": Setting(50, "Steps between rows of metrics.jsonl.", low=1, incidental=True),
    "eval_every_steps": Setting(
        1000, "Steps between evaluations; 0 evaluates only at the end.", incidental=True
    ),
    "checkpoint_every_steps": Setting(
        0, "Steps between checkpoints; 0 goes by time alone.", incidental=True
    ),
    "checkpoint_every_seconds": Setting(
        120.0, "Longest time between checkpoints; 0 goes by steps alone.", incidental=True
    ),
}

_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
}


def default_config() -> ConfigDict:
    """Every field at its default. The config is locked, so a mistyped field is an error."""
    return from_fields({})


def from_fields(fields: Mapping[str, Any]) -> ConfigDict:
    """A checked config from dotted names and values, with defaults for the rest."""
    for name in fields:
        if name not in SETTINGS:
            raise unknown_name("config field", name, SETTINGS)
    config = ConfigDict()
    for name, setting in SETTINGS.items():
        *groups, leaf = name.split(".")
        parent = config
        for group in groups:
            if group not in parent:
                parent[group] = ConfigDict()
            parent = parent[group]
        parent[leaf] = _checked(name, fields.get(name, setting.default))
    return config.lock()


def to_fields(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """A nested config's values by dotted name."""
    return dict(_flatten(config, ""))


def parse_field(name: str, text: str) -> Any:
    """The value that `text` stands for on a command line."""
    kind = type(SETTINGS[name].default)
    try:
        return {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    except (ValueError, KeyError):
        raise _wrong_kind(name, text) from None


def _flatten(config: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _checked(name: str, value: Any) -> Any:
    setting = SETTINGS[name]
    kind = type(setting.default)
    if not isinstance(value, _KINDS[kind][0]):
        raise _wrong_kind(name, value)
    value = kind(value)
    if setting.choices and value not in setting.choices:
        raise unknown_name(name, value, setting.choices)
    if kind is not str and not (setting.low <= value <= setting.high and value != math.inf):
        unbounded = setting.high >= _INT32 and value < setting.low
        limits = f"at least {setting.low}" if unbounded else f"from {setting.low} to {setting.high}"
        raise UserError(f"{name} must be {limits}, got {value}.")
    return value


def _wrong_kind(name: str, value: Any) -> UserError:
    return UserError(f"{name} must be {_KINDS[type(SETTINGS[name].default)][1]}, got {value!r}.")
