"""TeachAugment from a config, and pictures of what it has learned."""

from functools import partial
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from mdajax import augment
from mdajax.augment.protocol import AugmentFn
from mdajax.augment.teach.augmenter import TeachAugment, TeachState
from mdajax.augment.teach.network import transform
from mdajax.augment.teach.teachers import Teacher, fixed_teacher, moving_average_teacher
from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Dataset
from mdajax.data.streams import centre_crops
from mdajax.errors import UserError
from mdajax.inference.saved_model import load_model
from mdajax.reporting.grids import labelled_grid

_PICTURED_IMAGES, _PICTURED_DRAWS = 16, 4


def build_teachaugment(config: ConfigDict, dataset: Dataset) -> augment.Augmenter:
    """The learned stage, then Cutout, which the augmenter's own updates never see."""
    settings = config.teachaugment
    interval = max(1, round(settings.snapshot_share * config.steps))
    learned = TeachAugment(
        snapshot_every=interval if settings.snapshot_share else 0,
        teacher=_teacher(settings, dataset),
        non_saturating=settings.non_saturating,
        smoothing=settings.smoothing,
        teacher_weight=settings.teacher_weight,
        colour_weight=settings.colour_weight,
        n_inner=settings.n_inner,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        replay_size=settings.replay_size,
        replay_decay=settings.replay_decay,
    )
    return augment.chain(learned.augmenter(), build_cutout(config, dataset))


def build_cutout(config: ConfigDict, dataset: Dataset) -> AugmentFn:
    """Cutout in the data's mean colour."""
    return partial(augment.cutout, side=config.cutout.side, fill=dataset.mean)


def _teacher(settings: ConfigDict, dataset: Dataset) -> Teacher:
    if not settings.teacher:
        return moving_average_teacher(settings.teacher_rate)
    model = load_model(settings.teacher)
    if model.class_names != dataset.class_names:
        theirs, ours = (
            f"{len(names)} classes ({', '.join(names[:3])} ...)"
            for names in (model.class_names, dataset.class_names)
        )
        raise UserError(
            f"The teacher in {settings.teacher} has {theirs}, which are not the data's {ours} in"
            " the same order. Train one on this data, or leave teachaugment.teacher empty."
        )
    return fixed_teacher(model.network.apply, model.variables)


def learned_params(augmenter_state: Any) -> list[Any]:
    """The parameters of every TeachAugment in an augmenter's state, however it was combined."""
    parts = jax.tree.leaves(augmenter_state, is_leaf=lambda part: isinstance(part, TeachState))
    return [part.params for part in parts if isinstance(part, TeachState)]


def sample_grid(params: Any, dataset: Dataset, framing: CropSpec) -> bytes:
    """A PNG of training images above the live augmenter's draws, the same ones at every call."""
    rows = np.linspace(0, len(dataset.train) - 1, _PICTURED_IMAGES).astype(int)
    images = next(centre_crops(dataset.train, framing, rows[None])) / np.float32(255)
    labels = dataset.train.labels[rows, None] == np.arange(dataset.num_classes)
    draws = _draw(params, images, labels.astype(np.float32))
    names = ["original", *(f"draw {i + 1}" for i in range(len(draws)))]
    return labelled_grid(np.concatenate([images[None], draws]), names)


@jax.jit
def _draw(params: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
    keys = jax.random.split(jax.random.key(0), _PICTURED_DRAWS)
    return jax.lax.map(lambda key: transform(params, key, images, labels)[0], keys)
