"""Checking a user's own augmentations and backbone, and noticing when they have changed."""

import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mdajax.augment.protocol import lift
from mdajax.errors import UserError
from mdajax.models.backbones import BACKBONES
from mdajax.models.networks import apply_to_views
from mdajax.runs.build import Experiment
from mdajax.runs.views import AUGMENTATIONS, augmentation_names
from mdajax.training.state import learner, state_from

_BATCH = 2


def plugin_digests(experiment: Experiment) -> dict[str, str]:
    """A digest of what each part computes, by name. It holds for one release of JAX and mdajax."""
    config, digests = experiment.config, {}
    images = jax.ShapeDtypeStruct((_BATCH, *experiment.framing.size, 3), jnp.float32)
    labels = jax.ShapeDtypeStruct((_BATCH, experiment.dataset.num_classes), jnp.float32)
    if config.model.name in BACKBONES.own:
        classify = partial(_classify, experiment)
        digests["model.name"] = _digest(config.model.name, classify, (images,), (labels,))
    for name in filter(AUGMENTATIONS.own.get, augmentation_names(config)):
        augment = partial(_augment, experiment, name)
        digests[name] = _digest(name, augment, (images, labels), (images, labels))
    return digests


def _classify(experiment: Experiment, key: jax.Array, images: jax.Array) -> tuple[jax.Array]:
    model = experiment.recipe.model
    return (apply_to_views(model, model.init(key, images), images[None], key)[0][0, 0],)


def _augment(
    experiment: Experiment, name: str, key: jax.Array, images: jax.Array, labels: jax.Array
) -> Any:
    recipe = experiment.recipe
    augmenter = lift(AUGMENTATIONS[name](experiment.config, experiment.dataset))
    target = None
    if augmenter.period:
        target = learner(recipe, state_from(recipe, recipe.model.init(key, images), 0), 0, key)
    return augmenter.apply(augmenter.init(key, images, labels, target), key, images, labels)


def _digest(name: str, function: Callable[..., Any], inputs: Any, expected: Any) -> str:
    first, second = (_traced_digest(name, partial(function), inputs, expected) for _ in range(2))
    if first != second:
        raise UserError(
            f"{name} computes something else each time it is traced, but training compiles it once."
            " Draw its random numbers from a JAX key, not from NumPy or Python."
        )
    return first


def _traced_digest(name: str, function: Callable[..., Any], inputs: Any, expected: Any) -> str:
    key = jax.eval_shape(jax.random.key, 0)
    try:
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(key, *inputs)
    except TypeError as error:  # JAX's errors about tracers are among these.
        raise UserError(
            f"{name} cannot be traced ({str(error).splitlines()[0]}). Write it with jax.numpy: an"
            " augmentation takes (key, images, labels), and a backbone's stage takes (x, mode)."
        ) from error
    got, wanted = ([list(x.shape) for x in jax.tree.leaves(tree)] for tree in (outputs, expected))
    if got != wanted:
        raise UserError(
            f"{name} must give arrays of shapes {wanted} for a batch of {_BATCH}, but gave {got}."
            " An augmentation returns (images, labels), and a backbone ends in logits."
        )
    text = re.sub(r" at 0x\w+", "", str(traced))
    constants = (np.asarray(c).tobytes() for c in traced.consts if not _is_key(c))
    return hashlib.sha256(b"".join([text.encode(), *constants])).hexdigest()[:16]


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
