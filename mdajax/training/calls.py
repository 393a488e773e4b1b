"""Taking steps on the devices, several in a call where that spares the host."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mdajax.augment.protocol import Metrics
from mdajax.training import devices, memory, programs
from mdajax.training.recipe import Recipe
from mdajax.training.state import TrainState
from mdajax.training.steps import Batch, adapt_step, train_step

#: From the state, each step's batch and the steps done: the new state and the last metrics.
Advance = Callable[[TrainState, Sequence[Any], int], tuple[TrainState, Metrics]]


def compile_calls(recipe: Recipe, state: TrainState, batch: Any, most: int, name: str) -> Advance:
    """Adapts whichever augmenters are due, and then trains the network on up to `most` batches.

    If there are several, they must share one pool of images.
    """

    def compiled(step: Any, part: str, *inputs: Any) -> Any:
        check = partial(memory.check_compiled, copies=len(batch.labels))
        on_devices = devices.pmap_step(step, donate_first=True)
        return programs.compiled(on_devices, (state, *inputs), name and f"{name} {part}", check)

    def inputs_of(batches: Sequence[Any]) -> tuple[Any, ...]:
        return _stacked(batches, most) if most > 1 else (batches[0],)

    adapts = [
        (augmenter.period, compiled(partial(adapt_step, recipe, view), f"view {view}", batch))
        for view, augmenter in enumerate(recipe.augmenters)
        if augmenter.period
    ]
    step = partial(train_steps if most > 1 else train_step, recipe)
    train, latest = compiled(step, "train", *inputs_of([batch])), dict[str, jax.Array]()

    def advance(state: TrainState, batches: Sequence[Any], done: int) -> tuple[TrainState, Metrics]:
        for period, adapt in adapts:
            if done % period == 0:
                state, metrics = adapt(state, batches[0])
                latest.update(metrics)
        state, metrics = train(state, *inputs_of(batches))
        return state, latest | metrics

    return advance


def train_steps(
    recipe: Recipe, state: TrainState, batches: Batch, count: jax.Array
) -> tuple[TrainState, Metrics]:
    """A `train_step` on each of the first `count` of the [steps, B, N] rows, while all goes well.

    The metrics are those of the last step, and `steps_left` counts any after a non-finite loss.
    """

    @jax.jit
    def step(state: TrainState, i: jax.Array) -> tuple[TrainState, Metrics]:
        rows, flips = jax.tree.map(lambda x: x[i], (batches.rows, batches.flips))
        return train_step(recipe, state, batches._replace(rows=rows, flips=flips))

    def goes_on(carry: Any) -> jax.Array:
        i, _, metrics = carry
        return (i < count) & jnp.isfinite(metrics["loss"])

    def take_next(carry: Any) -> Any:
        i, state, _ = carry
        return i + 1, *step(state, i)

    zeros = jax.tree.map(jnp.zeros_like, step.eval_shape(state, count)[1])
    done, state, metrics = jax.lax.while_loop(goes_on, take_next, (0 * count, state, zeros))
    return state, metrics | {"steps_left": count - done}


def _stacked(batches: Sequence[Batch], length: int) -> tuple[Batch, np.ndarray]:
    """One batch with the rows of all, padded to one shape, and their number on each device."""
    padded = [*batches, *[batches[-1]] * (length - len(batches))]
    rows = np.stack([batch.rows for batch in padded], 1)
    flips = None if batches[0].flips is None else np.stack([batch.flips for batch in padded], 1)
    return batches[0]._replace(rows=rows, flips=flips), np.full(len(rows), len(batches), np.int32)
