"""Checking the parts that a user has registered, and noticing when they have changed."""

import dataclasses
import hashlib
import re
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mdajax.augment.protocol import lift
from mdajax.backbones import BACKBONES
from mdajax.config.augmentations import AUGMENTATIONS, augmentation_names
from mdajax.config.experiment import Experiment
from mdajax.config.parts import BETAS, LOSSES, OPTIMIZERS, SCHEDULES
from mdajax.errors import UserError
from mdajax.models.layers import Mode
from mdajax.registry import with_known
from mdajax.runs.build import build_augmentation
from mdajax.shards import Shards
from mdajax.training.forward import target
from mdajax.training.recipe import Recipe
from mdajax.training.steps import with_metrics

#: A part's name, how it is called, a use of it, that use's inputs, and the outputs that it checks.
_Trial = tuple[str, str, Callable[..., tuple[Any, Any]], tuple[Any, ...], Any]


def part_digests(experiment: Experiment) -> dict[str, str]:
    """A digest of what each part computes, by name. It holds for one release of JAX and mdajax."""
    digests: dict[str, str] = {}
    for name, *trial in _trials(experiment):
        first, second = (_traced_digest(name, *trial) for _ in range(2))  # type: ignore[arg-type]
        if first != second:
            raise UserError(
                f"{name} computes something else each time it is traced, but training compiles it"
                " once. Draw its random numbers from a JAX key, not from NumPy or Python."
            )
        digests[name] = digests.get(name, "") + first
    return digests


def _trials(experiment: Experiment) -> Iterator[_Trial]:
    config, recipe, heads = experiment.config, experiment.recipe, len(experiment.head_names)
    # At their real sizes, as a part may compute something else at others.
    size, part = config.batch_size, config.batch_size // config.micro_batches
    images, labels = _floats(size, *experiment.crop.size, 3), _floats(size, recipe.num_classes)
    if BACKBONES.is_users(name := config.model.name):
        form = "A backbone's stage takes (x, mode), and its last gives logits"
        yield name, form, partial(_classify, recipe), (images,), labels
    for name in filter(AUGMENTATIONS.is_users, dict.fromkeys(augmentation_names(config))):
        form = "An augmentation takes (key, images, labels), and returns (images, labels)"
        yield name, form, partial(_augment, experiment, name), (images, labels), (images, labels)
    if LOSSES.is_users(name := config.loss.name):
        form = "A loss takes (logits, labels, beta), and returns [N, B] losses, or those and a dict"
        shape = heads, part, recipe.num_classes
        inputs = _floats(heads, *shape), _floats(*shape), _floats(heads)
        yield name, form, partial(_lose, recipe), inputs, _floats(heads, part)
    if BETAS.is_users(name := config.beta.schedule):
        form = "A beta rule returns a BetaSchedule, whose state has an [N] `beta`"
        yield name, form, partial(_move_beta, recipe), (_floats(heads),), _floats(heads)
    if SCHEDULES.is_users(name := config.optimizer.schedule):
        form = "A schedule returns a function from the step to the rate"
        rate: Any = recipe.learning_rate
        yield name, form, lambda _, step: (rate(step.astype(int)), ()), (_floats(),), _floats()
    if OPTIMIZERS.is_users(name := config.optimizer.name):
        form = "An optimiser returns an optax GradientTransformation"
        params = jax.eval_shape(recipe.model.init, jax.eval_shape(jax.random.key, 0), images)
        trained = recipe.trained(params["params"])
        yield name, form, partial(_optimize, recipe), (trained,), trained


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def _classify(recipe: Recipe, key: jax.Array, images: jax.Array) -> tuple[Any, Any]:
    variables, mode = recipe.model.init(key, images), Mode(training=True)
    logits, stats = recipe.model.apply(variables, images, mode, rngs=key, mutable="batch_stats")
    return logits[0], (stats, recipe.model.apply(variables, images))


def _augment(experiment: Experiment, name: str, key: jax.Array, images: Any, labels: Any) -> Any:
    augmenter = lift(build_augmentation(name, experiment.config, experiment.dataset, Shards()))
    if not augmenter.period:
        return augmenter.apply(augmenter.init(key, images, labels, None), key, images, labels), ()
    recipe = dataclasses.replace(experiment.recipe, can_split=False)
    own = target(recipe, dict(recipe.model.init(key, images)), jnp.int32(0), 0, key)
    state = augmenter.init(key, images, labels, own)
    learned = augmenter.update(state, key, images, labels, own), augmenter.follow(state, own)
    return augmenter.apply(state, key, images, labels), (learned, augmenter.period)


def _lose(recipe: Recipe, _: jax.Array, logits: jax.Array, *others: jax.Array) -> tuple[Any, Any]:
    def losses(logits: jax.Array) -> Any:
        return with_metrics(recipe.loss(logits, *others))[0]

    return losses(logits), jax.grad(lambda logits: losses(logits).sum())(logits)


def _move_beta(recipe: Recipe, _: jax.Array, fit: jax.Array) -> tuple[Any, Any]:
    update = with_known(recipe.beta.update, gradient=-fit)
    state = with_metrics(update(fit, recipe.beta.init(len(fit))))[0]
    return state.beta, state


def _optimize(recipe: Recipe, _: jax.Array, params: Any) -> tuple[Any, Any]:
    return recipe.optimizer.update(params, recipe.optimizer.init(params), params)


def _traced_digest(
    name: str, form: str, use: Callable[..., Any], inputs: tuple[Any, ...], expected: Any
) -> str:
    key = jax.eval_shape(jax.random.key, 0)
    try:
        traced, (outputs, _) = jax.make_jaxpr(partial(use), return_shape=True)(key, *inputs)
    except Exception as error:  # The user's own code runs here.
        first_line = str(error).partition("\n")[0]
        cause = f"{_place_of(error)}{type(error).__name__}: {first_line}"
        raise UserError(f"{name} cannot be traced ({cause}). {form}, in jax.numpy.") from error
    got, wanted = ([list(x.shape) for x in jax.tree.leaves(tree)] for tree in (outputs, expected))
    if got != wanted:
        raise UserError(f"{name} must give arrays of shapes {wanted}, but gave {got}. {form}.")
    text = re.sub(r" at 0x\w+", "", str(traced))
    constants = (np.asarray(_raw(c)).tobytes() for c in _constants(traced))
    return hashlib.sha256(b"".join([text.encode(), *constants])).hexdigest()[:16]


def _place_of(error: Exception) -> str:
    """The last line of the user's that the error went through."""
    others = (
        str(Path(__file__).parents[1]),
        sysconfig.get_path("purelib"),
        sysconfig.get_path("stdlib"),
    )
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(others)
    ]
    return f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""


def _constants(traced: Any) -> Iterator[Any]:
    """The arrays that the text of a traced function leaves out, also in the functions it calls."""
    yield from getattr(traced, "consts", ())
    for equation in traced.eqns:
        yield from (value.val for value in equation.invars if hasattr(value, "val"))
        for inner in jax.tree.leaves(list(equation.params.values())):
            yield from _constants(inner) if hasattr(inner, "eqns") else ()


def _raw(array: Any) -> Any:
    is_key = isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(array) if is_key else array
