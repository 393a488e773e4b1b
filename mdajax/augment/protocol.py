"""What the train step asks of an augmentation, fixed or learned, and how several combine."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

State = Any
Labelled = tuple[jax.Array, jax.Array]
Metrics = dict[str, jax.Array]
AugmentFn = Callable[[jax.Array, jax.Array, jax.Array], Labelled]


class Target(NamedTuple):
    """The classifier that a learned augmenter works against: the trunk and its view's head.

    Attributes:
        params: its current parameters.
        logits: `(params, images) -> [B, C]`, on batch statistics and with no side effects. It
            takes any parameters of the same layout, such as a teacher's.
        step: how many times it has been updated.
        device_mean: averages a pytree over devices. Each runs `logits` on a shard of the images,
            so a gradient through `logits` is right only after this.
    """

    params: Any
    logits: Callable[[Any, jax.Array], jax.Array]
    step: jax.Array
    device_mean: Callable[[Any], Any]


class Augmenter(NamedTuple):
    """An augmentation that may have a state and learn, as an optax transformation does.

    Attributes:
        init: `(key, images, labels, target) -> state`, from an example batch. Only an augmenter
            with a `period` may count on a target.
        apply: `(state, key, images, labels) -> (images, labels)`.
        update: `(state, key, images, labels, target) -> (state, metrics)`.
        period: `update` runs before every `period`-th train step; 0 means never.
        follow: `(state, target) -> state`, for light bookkeeping at the end of every train step.
    """

    init: Callable[..., State]
    apply: Callable[[State, jax.Array, jax.Array, jax.Array], Labelled]
    update: Callable[[State, jax.Array, jax.Array, jax.Array, Target], tuple[State, Metrics]]
    period: int = 0
    follow: Callable[[State, Target], State] = lambda state, target: state


def lift(augment: AugmentFn | Augmenter) -> Augmenter:
    """Makes an augmenter of a plain function `(key, images, labels) -> (images, labels)`."""
    if isinstance(augment, Augmenter):
        return augment
    return Augmenter(
        init=lambda key, images, labels, target: (),
        apply=lambda state, key, images, labels: augment(key, images, labels),
        update=lambda state, key, images, labels, target: (state, {}),
    )


def chain(*augments: AugmentFn | Augmenter) -> Augmenter:
    """Applies each in turn. A learned part trains on the output of the parts before it."""
    parts = [lift(augment) for augment in augments]

    def apply(state: State, key: jax.Array, images: jax.Array, labels: jax.Array) -> Labelled:
        for part, part_state, part_key in _with_keys(parts, state, key):
            images, labels = part.apply(part_state, part_key, images, labels)
        return images, labels

    return _combine(parts, apply, in_sequence=True)


def one_of(*augments: AugmentFn | Augmenter) -> Augmenter:
    """Gives each example one of the augmentations, chosen uniformly."""
    parts = [lift(augment) for augment in augments]

    def apply(state: State, key: jax.Array, images: jax.Array, labels: jax.Array) -> Labelled:
        choice_key, key = jax.random.split(key)
        choice = jax.random.randint(choice_key, (len(images),), 0, len(parts))
        outputs = [
            part.apply(part_state, part_key, images, labels)
            for part, part_state, part_key in _with_keys(parts, state, key)
        ]
        return jax.tree.map(lambda *options: _select(choice, options), *outputs)

    return _combine(parts, apply, in_sequence=False)


def _combine(
    parts: Sequence[Augmenter], apply: Callable[..., Labelled], *, in_sequence: bool
) -> Augmenter:
    periods = {part.period for part in parts} - {0}
    if not parts or len(periods) > 1:
        raise ValueError("Combine at least one augmenter, and only learned ones of equal period.")

    def init(key: jax.Array, images: jax.Array, labels: jax.Array, target: Target) -> State:
        return tuple(
            part.init(jax.random.fold_in(key, i), images, labels, target)
            for i, part in enumerate(parts)
        )

    def update(
        state: State, key: jax.Array, images: jax.Array, labels: jax.Array, target: Target
    ) -> tuple[State, Metrics]:
        states, metrics = [], {}
        for part, part_state, part_key in _with_keys(parts, state, key):
            update_key, apply_key = jax.random.split(part_key)
            part_state, part_metrics = part.update(part_state, update_key, images, labels, target)
            states.append(part_state)
            metrics.update(part_metrics)
            if in_sequence:
                images, labels = part.apply(part_state, apply_key, images, labels)
        return tuple(states), metrics

    def follow(state: State, target: Target) -> State:
        return tuple(part.follow(own, target) for part, own in zip(parts, state, strict=True))

    return Augmenter(init, apply, update, max(periods, default=0), follow)


def _with_keys(
    parts: Sequence[Augmenter], state: State, key: jax.Array
) -> list[tuple[Augmenter, State, jax.Array]]:
    return list(zip(parts, state, jax.random.split(key, len(parts)), strict=True))


def _select(choice: jax.Array, options: Sequence[jax.Array]) -> jax.Array:
    per_example = jnp.expand_dims(choice, range(1, options[0].ndim))
    return jnp.select([per_example == i for i in range(len(options))], list(options))
