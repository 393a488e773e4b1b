"""TeachAugment as an `Augmenter`: it learns to trouble the target but not the teacher."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from mdajax.augment.protocol import Augmenter, Labelled, Metrics, Target
from mdajax.augment.teach.losses import adversarial_loss, sliced_wasserstein
from mdajax.augment.teach.network import AugmenterNetwork, standardise, transform
from mdajax.augment.teach.replay import Replay, apply_replayed, empty_replay, remember
from mdajax.augment.teach.teachers import Teacher, moving_average_teacher
from mdajax.shards import Shards


class TeachState(NamedTuple):
    params: Any
    optimizer: optax.OptState
    teacher: Any
    replay: Replay


@dataclasses.dataclass(frozen=True)
class TeachAugment:
    """The method's settings; `augmenter()` makes them an `Augmenter`.

    Attributes:
        snapshot_every: train steps between replay snapshots; 0 switches replay off.
        non_saturating: if False, the adversarial term is the target's cross-entropy, negated.
        smoothing: of the labels in the non-saturating term, and nowhere else.
        n_inner: train steps for each update of the augmenter.
        shards: inside a `pmap`, the devices that share its work.
    """

    snapshot_every: int = 0
    teacher: Teacher = dataclasses.field(default_factory=moving_average_teacher)
    non_saturating: bool = True
    smoothing: float = 0.1
    teacher_weight: float = 1.0
    colour_weight: float = 10.0
    n_inner: int = 5
    learning_rate: float = 1e-3
    weight_decay: float = 1e-2
    replay_size: int = 20
    replay_decay: float = 0.9
    shards: Shards = Shards()

    def augmenter(self) -> Augmenter:
        return Augmenter(self._init, self._apply, self._update, self.n_inner, self._follow)

    def objective(
        self, params: Any, teacher: Any, key: jax.Array, batch: Labelled, target: Target
    ) -> tuple[jax.Array, Metrics]:
        """What the augmenter minimises, and its terms before their weights."""
        (images, labels), (network_key, direction_key) = batch, jax.random.split(key)
        augmented, recoloured = transform(params, network_key, images, labels, self.shards)
        logits = target.logits(target.params, augmented)
        missed = optax.softmax_cross_entropy(logits, labels).mean()
        adversarial = -missed
        if self.non_saturating:
            adversarial = adversarial_loss(logits, labels, smoothing=self.smoothing).mean()
        teachers_logits = self.teacher.logits(teacher, target, augmented)
        taught = optax.softmax_cross_entropy(teachers_logits, labels).mean()
        colour = sliced_wasserstein(
            direction_key, standardise(images), standardise(recoloured), shards=self.shards
        )
        total = adversarial + self.teacher_weight * taught + self.colour_weight * colour
        terms = {"adversarial": adversarial, "teacher": taught, "colour": colour, "target": missed}
        return total, {f"{name}_loss": value for name, value in terms.items()}

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return optax.adamw(self.learning_rate, weight_decay=self.weight_decay)

    def _init(
        self, key: jax.Array, images: jax.Array, labels: jax.Array, target: Target
    ) -> TeachState:
        params = AugmenterNetwork().init(key, images, labels)["params"]
        replay = empty_replay(params, self.replay_size if self.snapshot_every else 1)
        return TeachState(params, self._optimizer.init(params), self.teacher.init(target), replay)

    def _apply(
        self, state: TeachState, key: jax.Array, images: jax.Array, labels: jax.Array
    ) -> Labelled:
        def augment(*arguments: Any) -> jax.Array:
            return transform(*arguments)[0]

        choices = state.params, state.replay, self.replay_decay
        return apply_replayed(augment, *choices, key, images, labels, self.shards), labels

    def _update(
        self,
        state: TeachState,
        key: jax.Array,
        images: jax.Array,
        labels: jax.Array,
        target: Target,
    ) -> tuple[TeachState, Metrics]:
        gradients, metrics = jax.grad(self.objective, has_aux=True)(
            state.params, state.teacher, key, (images, labels), target
        )
        updates, optimizer = self._optimizer.update(
            target.device_mean(gradients), state.optimizer, state.params
        )
        params: Any = optax.apply_updates(state.params, updates)
        for stage in "colour", "geometry":
            by_class = jax.nn.sigmoid(params[stage]["gate_logits"])
            metrics[f"{stage}_probability"] = by_class.mean()
            metrics[f"{stage}_probability_by_class"] = by_class
        return state._replace(params=params, optimizer=optimizer), metrics

    def _follow(self, state: TeachState, target: Target) -> TeachState:
        is_due = jnp.logical_and(
            self.snapshot_every, target.step % max(self.snapshot_every, 1) == 0
        )
        # Waiting for the new weights puts this write after the step's reads of the replay ring,
        # which XLA would otherwise copy whole on every step.
        is_due &= ~jnp.isnan(optax.tree.norm(target.params))
        return state._replace(
            teacher=self.teacher.update(state.teacher, target),
            replay=remember(state.replay, state.params, is_due),
        )
