"""The train state: all that changes during a run."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mdajax.beta import BetaState
from mdajax.models.networks import Variables, with_stages
from mdajax.training.forward import target
from mdajax.training.recipe import Recipe


class TrainState(NamedTuple):
    """Arrays only. With the recipe and the data, it fixes the rest of a run."""

    step: jax.Array
    seed: jax.Array
    params: Any
    batch_stats: Any
    optimizer: optax.OptState
    beta: BetaState
    augmenters: tuple[Any, ...]
    average: Variables | None = None

    @property
    def variables(self) -> Variables:
        return {"params": self.params, "batch_stats": self.batch_stats}

    @property
    def evaluated(self) -> Variables:
        """The variables to evaluate and export: their moving average, if one is kept."""
        return self.average or self.variables


class Snapshot(NamedTuple):
    """One copy of the train state, and the seconds of training that led to it."""

    state: TrainState
    seconds: float = 0.0


def initial_state(recipe: Recipe, seed: int, image_size: tuple[int, int]) -> TrainState:
    """The state before the first step."""
    model_key, augmenter_key, _ = seed_keys(seed)
    images = jax.ShapeDtypeStruct((2, *image_size, 3), jnp.float32)
    variables = _initial_variables(recipe, model_key, images)

    @jax.jit
    def complete(variables: Variables, seed: jax.Array, key: jax.Array) -> TrainState:
        step, params = jnp.zeros((), jnp.int32), variables["params"]
        example = jnp.zeros_like(images), jax.nn.one_hot(jnp.zeros(2, int), recipe.num_classes)
        augmenters = tuple(
            own.init(jax.random.fold_in(key, k), *example, target(recipe, variables, step, k, key))
            for k, own in enumerate(recipe.augmenters)
        )
        optimizer, beta = (
            recipe.optimizer.init(recipe.trained(params)),
            recipe.beta.init(len(augmenters)),
        )
        stats = variables.get("batch_stats", {})
        state = TrainState(step, seed, params, stats, optimizer, beta, augmenters)
        return state._replace(average=state.variables if recipe.average_decay else None)

    return complete(variables, jnp.uint32(seed), augmenter_key)


def _initial_variables(recipe: Recipe, key: jax.Array, images: Any) -> Variables:
    if "linear" in recipe.pretrained.get("params", {}).get("classifier", {}):  # None is missing.
        return with_stages(jax.eval_shape(recipe.model.init, key, images), recipe.pretrained)
    # Layers of one shape share a compiled initialiser this way, where jit compiles each apart.
    return with_stages(recipe.model.lazy_init(key, images), recipe.pretrained or recipe.measured())


def seed_keys(seed: int | jax.Array) -> jax.Array:
    """Independent keys for the weights, the augmenters' first states and the steps."""
    return jax.random.split(jax.random.key(jnp.uint32(seed)), 3)
