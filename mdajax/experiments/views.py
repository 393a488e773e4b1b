"""Turns `method` and `augmentations` into one augmenter for each head."""

from collections.abc import Callable
from functools import partial

from ml_collections import ConfigDict

from mdajax import augment
from mdajax.augment.magnitudes import TABLES
from mdajax.augment.protocol import Augmenter, AugmentFn
from mdajax.errors import UserError, unknown_name

MAX_AUGMENTATIONS = 16

_AUGMENTATIONS: dict[str, Callable[[ConfigDict], AugmentFn | Augmenter]] = {
    "none": lambda config: lambda key, images, labels: (images, labels),
    "randaugment": lambda config: partial(
        augment.randaugment,
        num_ops=config.randaugment.num_ops,
        magnitude=config.randaugment.magnitude,
        table=TABLES[config.randaugment.table],
    ),
    "mixup": lambda config: partial(augment.mixup, alpha=config.mixup.alpha),
    "cutmix": lambda config: partial(augment.cutmix, alpha=config.cutmix.alpha),
}

#: The augmentations that mix two examples.
MIXING = frozenset({"mixup", "cutmix"})


def augmentation_names(config: ConfigDict) -> list[str]:
    """The names in `config.augmentations`, in order."""
    names = [name.strip() for name in config.augmentations.split(",")]
    for name in names:
        if name not in _AUGMENTATIONS:
            raise unknown_name("augmentation", name, _AUGMENTATIONS)
    if len(names) > MAX_AUGMENTATIONS:
        raise UserError(f"augmentations may list at most {MAX_AUGMENTATIONS} names.")
    return names


def build_views(config: ConfigDict) -> list[tuple[str, Augmenter]]:
    """Each head's name and augmenter. Every view starts with a crop and flip of its own."""
    named = [(name, _AUGMENTATIONS[name](config)) for name in augmentation_names(config)]
    if config.method == "baseline1":
        named = [(config.method, augment.one_of(*(part for _, part in named)))]
    elif config.method == "baseline2":
        mixers = [part for name, part in named if name in MIXING]
        parts = [part for name, part in named if name not in MIXING]
        parts += [augment.one_of(*mixers)] if mixers else []
        named = [(config.method, augment.chain(*parts))]
    base: list[AugmentFn] = [partial(augment.random_crop, padding=config.crop.padding)]
    base += [augment.random_flip] if config.crop.flip else []
    return [(name, augment.chain(*base, part)) for name, part in named]
