"""A training recipe, which never changes, and the train state, which is all that does."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from mdajax.augment.protocol import Augmenter, Learner
from mdajax.beta import BetaSchedule, BetaState
from mdajax.losses import multi_da_loss
from mdajax.models.layers import Mode
from mdajax.models.networks import MultiHead, Variables, plain_network, training_pass, with_stages
from mdajax.training import devices

#: From logits, labels and beta to [N, B] losses, as `multi_da_loss`.
Loss = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to train. The model has one head for each augmenter.

    Attributes:
        pool_views: whether BatchNorm's statistics are of all views together, or of each.
        pretrained: a plain network's variables, or some of them, to start from.
        frozen: the names of the stages that training leaves as they are.
        average_decay: of the moving average of the variables; 0 keeps none.
    """

    model: MultiHead
    augmenters: tuple[Augmenter, ...]
    optimizer: optax.GradientTransformation
    beta: BetaSchedule
    num_classes: int
    loss: Loss = multi_da_loss
    pool_views: bool = True
    label_smoothing: float = 0.0
    dropout: float = 0.0
    micro_batches: int = 1
    pretrained: Variables = dataclasses.field(default_factory=dict, repr=False)
    frozen: tuple[str, ...] = ()
    average_decay: float = 0.0

    @property
    def mode(self) -> Mode:
        return Mode(True, (devices.AXIS,), self.dropout, self.frozen)

    def trained(self, params: Any) -> Any:
        """The parameters without those of the frozen stages."""
        return {
            part: {name: own for name, own in stages.items() if name not in self.frozen}
            for part, stages in params.items()
        }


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


def initial_state(recipe: Recipe, seed: int, image_size: tuple[int, int]) -> TrainState:
    """The state before the first step."""
    model_key, augmenter_key, _ = seed_keys(seed)
    images = jax.ShapeDtypeStruct((2, *image_size, 3), jnp.float32)
    # Layers of one shape share a compiled initialiser this way, where jit compiles each apart.
    variables = with_stages(recipe.model.lazy_init(model_key, images), recipe.pretrained)

    @jax.jit
    def complete(variables: Variables, seed: jax.Array, key: jax.Array) -> TrainState:
        state = state_from(recipe, variables, seed)
        example = jnp.zeros_like(images), jax.nn.one_hot(jnp.zeros(2, int), recipe.num_classes)
        augmenters = tuple(
            augmenter.init(jax.random.fold_in(key, k), *example, learner(recipe, state, k, key))
            for k, augmenter in enumerate(recipe.augmenters)
        )
        return state._replace(augmenters=augmenters)

    return complete(variables, jnp.uint32(seed), augmenter_key)


def state_from(recipe: Recipe, variables: Mapping[str, Any], seed: ArrayLike) -> TrainState:
    """The state at step 0 with these variables, but for the augmenters' part."""
    state = TrainState(
        step=jnp.zeros((), jnp.int32),
        seed=jnp.asarray(seed, jnp.uint32),
        params=variables["params"],
        batch_stats=variables.get("batch_stats", {}),
        optimizer=recipe.optimizer.init(recipe.trained(variables["params"])),
        beta=recipe.beta.init(len(recipe.augmenters)),
        augmenters=(),
    )
    return state._replace(average=state.variables if recipe.average_decay else None)


def seed_keys(seed: int | jax.Array) -> jax.Array:
    """Independent keys for the weights, the augmenters' first states and the steps."""
    return jax.random.split(jax.random.key(jnp.uint32(seed)), 3)


def learner(recipe: Recipe, state: TrainState, view: int, key: jax.Array) -> Learner:
    """The trunk and head of one view, as that view's augmenter sees them."""
    network, variables = plain_network(recipe.model, state.variables, view)

    def logits(params: Any, images: jax.Array) -> Any:
        return training_pass(network, {**variables, "params": params}, images, key, recipe.mode)[0]

    return Learner(variables["params"], logits, state.step, devices.mean)
