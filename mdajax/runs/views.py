"""Turns `method` and `augmentations` into one augmenter for each head."""

from collections.abc import Callable
from functools import partial

from ml_collections import ConfigDict

from mdajax import augment
from mdajax.augment.magnitudes import TABLES
from mdajax.augment.protocol import Augmenter, AugmentFn
from mdajax.data.dataset import Dataset
from mdajax.errors import UserError, unknown_name
from mdajax.registry import Registry
from mdajax.runs.teaching import build_cutout, build_teachaugment

MAX_AUGMENTATIONS = 16


def _autoaugment(config: ConfigDict, dataset: Dataset) -> AugmentFn:
    chosen, by_size = config.autoaugment.policy, "cifar10" if dataset.size else "imagenet"
    return partial(augment.autoaugment, policy=by_size if chosen == "auto" else chosen)


_SHIPPED: dict[str, Callable[[ConfigDict, Dataset], AugmentFn | Augmenter]] = {
    "none": lambda config, dataset: lambda key, images, labels: (images, labels),
    "randaugment": lambda config, dataset: partial(
        augment.randaugment,
        num_ops=config.randaugment.num_ops,
        magnitude=config.randaugment.magnitude,
        table=TABLES[config.randaugment.table],
    ),
    "mixup": lambda config, dataset: partial(augment.mixup, **config.mixup),
    "cutmix": lambda config, dataset: partial(augment.cutmix, **config.cutmix),
    "cutout": build_cutout,
    "trivial_augment": lambda config, dataset: augment.trivial_augment,
    "autoaugment": _autoaugment,
    "augmix": lambda config, dataset: partial(augment.augmix, **config.augmix),
    "random_erasing": lambda config, dataset: partial(
        augment.random_erasing, fill=dataset.mean, **config.random_erasing
    ),
    "color_jitter": lambda config, dataset: partial(augment.color_jitter, **config.color_jitter),
    "teachaugment": build_teachaugment,
}
AUGMENTATIONS = Registry(_SHIPPED)

#: The augmentations that mix two examples.
MIXING = frozenset({"mixup", "cutmix"})


def register_augmentation(name: str, augmentation: AugmentFn | Augmenter) -> None:
    """Makes `name` a choice in `augmentations`.

    Args:
        augmentation: a JAX function `(key, images, labels) -> (images, labels)` of [B, H, W, 3]
            floats in [0, 1] and [B, C] class probabilities, or an `Augmenter`.
    """
    if not (callable(augmentation) or isinstance(augmentation, Augmenter)):
        raise UserError(f"The augmentation {name!r} must be a function (key, images, labels).")
    AUGMENTATIONS.add(name, lambda config, dataset: augmentation)


def augmentation_names(config: ConfigDict) -> list[str]:
    """The names in `config.augmentations`, in order."""
    names = [name.strip() for name in config.augmentations.split(",")]
    for name in names:
        if name not in AUGMENTATIONS:
            raise unknown_name("augmentation", name, AUGMENTATIONS)
    if len(names) > MAX_AUGMENTATIONS:
        raise UserError(f"augmentations may list at most {MAX_AUGMENTATIONS} names.")
    return names


def head_names(config: ConfigDict) -> tuple[str, ...]:
    """One name for each head, and so for each view."""
    names = tuple(augmentation_names(config))
    return names if config.method == "multi_da" else (config.method,)


def build_augmenters(config: ConfigDict, dataset: Dataset) -> tuple[Augmenter, ...]:
    """One for each head. Every view starts with a crop and flip of its own."""
    names = augmentation_names(config)
    parts = [AUGMENTATIONS[name](config, dataset) for name in names]
    if config.method == "baseline1":
        parts = [augment.one_of(*parts)]
    elif config.method == "baseline2":
        mixers = [part for name, part in zip(names, parts, strict=True) if name in MIXING]
        others = [part for name, part in zip(names, parts, strict=True) if name not in MIXING]
        parts = [augment.chain(*others, *([augment.one_of(*mixers)] if mixers else []))]
    base: list[AugmentFn] = [partial(augment.random_crop, padding=config.crop.padding)]
    base += [augment.random_flip] if config.crop.flip else []
    return tuple(augment.chain(*base, part) for part in parts)
