"""The augmenter beside a target and a teacher."""

import dataclasses
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax import augment
from mdajax.augment.teach import replay
from mdajax.augment.teach.augmenter import TeachAugment
from mdajax.augment.teach.teachers import moving_average_teacher
from mdajax.training import devices
from mdajax.training.calls import compile_calls
from mdajax.training.forward import target
from mdajax.training.state import initial_state
from mdajax.training.steps import adapt_step
from tests.augment.teach.test_network import perturbed
from tests.support import DEVICES
from tests.training.recipes import (
    EXAMPLES,
    SIZE,
    batches_for,
    first,
    on_devices,
    recipe_of,
    stepper,
)

KEY = jax.random.key(0)
METHOD = TeachAugment(snapshot_every=4, replay_size=2, smoothing=0.0)
RECIPE = recipe_of(METHOD.augmenter())
BATCH = EXAMPLES.images[:20] / np.float32(255), np.eye(4, dtype=np.float32)[EXAMPLES.labels[:20]]


@pytest.fixture(scope="module")
def state():
    """Away from the identity, with a teacher that is not the target."""
    state = jax.device_get(initial_state(RECIPE, 0, SIZE))
    (own,) = state.augmenters
    teacher = jax.tree.map(lambda x: np.flip(x, -1), own.teacher)
    return state._replace(augmenters=(own._replace(params=perturbed(own.params), teacher=teacher),))


def terms(method, params, state):
    own = state.augmenters[0]
    return method.objective(
        params, own.teacher, KEY, BATCH, target(RECIPE, state.variables, state.step, 0, KEY)
    )[1]


@pytest.fixture(scope="module")
def adapt():
    return stepper(RECIPE, DEVICES, lambda recipe, *arguments: adapt_step(recipe, 0, *arguments))


def test_each_term_can_be_descended_and_colour_spares_the_warp(state):
    params, names = state.augmenters[0].params, ("adversarial_loss", "teacher_loss", "colour_loss")
    measure = jax.jit(partial(terms, METHOD))

    def weighted(params, weights):
        return weights @ jnp.stack([terms(METHOD, params, state)[name] for name in names])

    gradient, before = jax.jit(jax.grad(weighted)), measure(params, state)
    for name, weights in zip(names, np.eye(3), strict=True):
        slope = gradient(params, weights)
        after = measure(jax.tree.map(lambda x, g: x - 0.01 * g, params, slope), state)
        assert after[name] < before[name]
        reaches_warp = any(leaf.any() for leaf in jax.tree.leaves(slope["geometry"]))
        assert reaches_warp == (name != "colour_loss")


def test_smoothing_and_the_plain_objective_change_the_adversarial_term_alone(state):
    usual, smoothed, plain = (
        jax.jit(partial(terms, dataclasses.replace(METHOD, **change)))(
            state.augmenters[0].params, state
        )
        for change in ({}, {"smoothing": 0.5}, {"non_saturating": False})
    )
    assert [name for name in usual if abs(usual[name] - smoothed[name]) > 1e-6] == [
        "adversarial_loss"
    ]
    assert plain["adversarial_loss"] == pytest.approx(-usual["target_loss"])


def test_an_augmenter_update_touches_nothing_else_and_is_equal_on_all_devices(state, adapt):
    everywhere, metrics = adapt(state)
    assert all(np.all(leaf == leaf[0]) for leaf in jax.tree.leaves(everywhere))
    new = first(everywhere)
    (before,), (after,) = state.augmenters, new.augmenters
    chex.assert_trees_all_equal(new._replace(augmenters=()), state._replace(augmenters=()))
    chex.assert_trees_all_equal((after.teacher, after.replay), (before.teacher, before.replay))
    assert not np.allclose(jax.tree.leaves(after.params)[0], jax.tree.leaves(before.params)[0])

    # Nor do running statistics or the replay buffer affect its loss.
    full = replay.Replay(jax.tree.map(np.ones_like, before.replay.snapshots), np.int32(2))
    stats = jax.tree.map(lambda x: x + 7, state.batch_stats)
    corrupted = state._replace(batch_stats=stats, augmenters=(before._replace(replay=full),))
    chex.assert_trees_all_equal(adapt(corrupted)[1], metrics)


def test_the_cadence_counts_global_steps_and_only_updates_move_the_augmenter(state):
    state, batch = devices.replicate(state), next(batches_for(RECIPE))
    advance, history = compile_calls(on_devices(RECIPE), state, batch, 1, ""), []
    for done in range(13):
        history.append(devices.unreplicate(state.augmenters[0]))
        state, _ = advance(state, [batch], done)

    def changes(part):
        leaves = [np.concatenate([x.ravel() for x in jax.tree.leaves(part(h))]) for h in history]
        return [i for i in range(12) if np.any(leaves[i] != leaves[i + 1])]

    assert changes(lambda own: own.params) == [0, 5, 10]
    assert changes(lambda own: own.replay) == [3, 7, 11]
    assert changes(lambda own: own.teacher) == list(range(12))
    # The third snapshot has taken the first one's place.
    ring = history[12].replay.snapshots
    chex.assert_trees_all_equal(first(ring), history[12].params)
    chex.assert_trees_all_equal(jax.tree.map(lambda x: x[1], ring), history[8].params)


@pytest.mark.parametrize(
    ("rate", "step", "kept"), [(0.999, 10**5, 0.999), (0.999, 8, 0.5), (0, 9, 0)]
)
def test_the_teachers_rate_warms_up_to_its_setting(rate, step, kept):
    target = augment.Target(params=2.0, logits=None, step=step, device_mean=None)
    assert moving_average_teacher(rate).update(3.0, target) == pytest.approx(2 + kept)


def test_chunks_draw_snapshots_by_age():
    ring = replay.empty_replay(jnp.zeros(()), size=3)

    def drawn(ring):
        def paint(params, key, images, labels, shards):
            return jnp.full_like(images, params + 100 * len(images))

        images = jnp.zeros((8 * 4000 + 3, 1))
        return np.asarray(replay.apply_replayed(paint, 9.0, ring, 0.9, KEY, images, images))[:, 0]

    assert np.all(drawn(ring) == 9 + 100 * 32_003)
    for value in 1.0, 2.0:
        ring = replay.remember(ring, value, True)
    np.testing.assert_allclose(replay.priorities(ring, 0.9), [0.369, 0.332, 0.299, 0], atol=1e-3)
    chunks = drawn(ring)[:-3].reshape(-1, 8) - 800
    assert np.all(chunks == chunks[:, :1])
    np.testing.assert_allclose(
        [np.mean(chunks == v) for v in (1, 2, 9)], [0.299, 0.332, 0.369], atol=0.02
    )


def test_a_chunk_does_not_depend_on_the_others(state):
    (own,) = state.augmenters
    ring = replay.remember(jax.device_put(own.replay), perturbed(own.params, gate_logits=9), True)
    apply = jax.jit(partial(RECIPE.augmenters[0].apply, own._replace(replay=ring), KEY))
    images, labels = (array.copy() for array in BATCH)
    images[8:16], labels[8:16] = 1 - images[8:16], labels[8:16, ::-1]
    differs = np.any(apply(*BATCH)[0] != apply(images, labels)[0], axis=(1, 2, 3))
    assert np.flatnonzero(differs).tolist() == list(range(8, 16))


def test_cutout_paints_the_mean_colour_and_stays_out_of_the_augmenters_step(state):
    seen, mean = [], (0.1, 0.2, 0.3)
    both = augment.chain(RECIPE.augmenters[0], partial(augment.cutout, side=4, fill=mean))

    def logits(params, images):
        jax.debug.callback(seen.append, images)
        return images.mean((1, 2)) @ jnp.ones((3, 4))

    def painted(images):
        return np.all(np.asarray(images) == np.float32(mean), -1).sum((1, 2))

    target, own = augment.Target(None, logits, 0, lambda x: x), (state.augmenters[0], ())
    jax.block_until_ready(jax.jit(lambda own: both.update(own, KEY, *BATCH, target))(own))
    jax.effects_barrier()
    assert [painted(images).max() for images in seen] == [0, 0]
    hidden = painted(jax.jit(both.apply)(own, KEY, *BATCH)[0])
    assert (hidden.min() >= 4, hidden.max()) == (True, 16)
