import dataclasses
from functools import partial

import chex
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mdajax import augment, fixed_beta
from mdajax.models.layers import Mode
from mdajax.models.networks import plain_network
from mdajax.models.resnets import wide_resnet
from mdajax.training import devices, forward
from mdajax.training.mapped_heads import pays
from mdajax.training.state import initial_state
from mdajax.training.steps import adapt_step, train_step
from tests.support import DEVICES, tiny_model
from tests.training.recipes import (
    EXAMPLES,
    SIZE,
    adversarial_tint,
    batches_for,
    first,
    on_devices,
    recipe_of,
    stepper,
    unchanged,
)

THE_PAPERS = augment.randaugment, augment.mixup, augment.cutmix
OTHERS = (
    augment.trivial_augment,
    augment.autoaugment,
    augment.augmix,
    augment.random_erasing,
    augment.color_jitter,
)


def negative(key, images, labels):
    return 1 - images, labels


def test_one_view_is_ordinary_sgd_on_smoothed_labels():
    recipe = recipe_of(unchanged, label_smoothing=0.1)
    state, step = initial_state(recipe, 0, SIZE), stepper(recipe, 1)
    network, variables = plain_network(recipe.model, state.variables, 0)
    images, targets = EXAMPLES.images[:16] / 255, np.eye(4)[EXAMPLES.labels[:16]] * 0.9 + 0.025

    @jax.jit
    @jax.grad
    def gradient(params):
        logits, _ = network.apply({"params": params}, images, Mode(True), mutable="batch_stats")
        return -(targets * jax.nn.log_softmax(logits)).sum(1).mean()

    weights, unravel = jax.flatten_util.ravel_pytree(variables["params"])
    velocity = 0
    for t in range(3):
        decayed = jax.flatten_util.ravel_pytree(gradient(unravel(weights)))[0] + 0.01 * weights
        velocity = 0.9 * velocity + decayed
        weights -= 0.05 * (1 + np.cos(np.pi * t / 10)) * (decayed + 0.9 * velocity)
        state = first(step(state)[0])
    actual = plain_network(recipe.model, state.variables, 0)[1]["params"]
    chex.assert_trees_all_close(actual, unravel(weights), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "size"),
    [({"dropout": 0.5}, 7), ({"pool_views": False, "micro_batches": 2}, 16)],
    ids=["padded", "micro_batches"],
)
def test_the_number_of_devices_changes_a_step_by_rounding_only(changes, size):
    recipe = recipe_of(augment.mixup, negative, beta=fixed_beta(0.5), **changes)
    state = initial_state(recipe, 0, SIZE)
    one, several = (first(stepper(recipe, n, size=size)(state)) for n in (1, DEVICES))
    chex.assert_trees_all_close(one, several, atol=1e-5)


@pytest.mark.parametrize("pool_views", [True, False])
def test_batch_norm_sees_all_views_as_one_batch_or_each_on_its_own(pool_views):
    recipe, key = recipe_of(unchanged, unchanged, pool_views=pool_views), jax.random.key(0)
    views = np.random.RandomState(0).rand(3, 2, *SIZE, 3).astype(np.float32)
    variables = recipe.model.lazy_init(key, views[0])
    logits, _ = jax.jit(partial(forward.forward, recipe, recipe.model))(variables, views, key)
    batch = np.concatenate(views) if pool_views else views[0]
    expected, _ = recipe.model.apply(variables, batch, Mode(True), mutable="batch_stats")
    np.testing.assert_allclose(logits[:, 0], expected[:, :2], atol=1e-5)
    dropping = partial(forward.forward, dataclasses.replace(recipe, dropout=0.5), recipe.model)
    assert not np.allclose(jax.jit(dropping)(variables, views, key)[0], logits, atol=1e-3)


def test_heads_under_vmap_take_the_same_step():
    recipe = recipe_of(unchanged, negative, augment.mixup, beta=fixed_beta(0.5))
    state, mapped = initial_state(recipe, 0, SIZE), dataclasses.replace(recipe, map_heads=True)
    chex.assert_trees_all_close(*(stepper(own, 2)(state) for own in (recipe, mapped)), atol=1e-5)


@pytest.mark.parametrize(("depth", "heads"), [(16, 3), (28, 1), (28, 3)])
def test_only_several_deep_heads_are_mapped(depth, heads):
    stages = wide_resnet(10, depth=depth, width=1)
    model = recipe_of(unchanged).model.clone(stages=stages, num_heads=heads, shared_blocks=1)
    assert pays(model) == ((depth, heads) == (28, 3))


def test_micro_batches_equal_steps_averaged_over_their_parts():
    recipe = recipe_of(unchanged, negative, beta=fixed_beta(0.5))
    state = initial_state(recipe, 0, SIZE)
    accumulated = first(stepper(dataclasses.replace(recipe, micro_batches=2), 1)(state))

    def on_half(recipe, state, batch, half):
        return train_step(recipe, state, batch._replace(rows=batch.rows[8 * half :][:8]))

    # One step of SGD is linear in the gradient, so averaging the steps averages the gradients.
    halves = [first(stepper(recipe, 1, partial(on_half, half=h))(state)) for h in (0, 1)]
    expected = jax.tree.map(lambda a, b: (a + b) / 2, *halves)
    chex.assert_trees_all_close(accumulated, expected, atol=1e-5)


def test_a_step_uses_the_old_beta_and_then_moves_it_toward_the_fit():
    recipe, at_zero = (recipe_of(unchanged, negative, **o) for o in ({}, {"beta": fixed_beta(0)}))
    state = initial_state(recipe, 0, SIZE)
    new, metrics = first(stepper(recipe, DEVICES)(state))
    chex.assert_trees_all_close(new.params, first(stepper(at_zero, DEVICES)(state)[0]).params)
    np.testing.assert_allclose(new.beta.beta, 0.1 * metrics["fit"], rtol=1e-5)


def test_in_bfloat16_the_state_stays_float32_and_equal_on_all_devices():
    recipe = recipe_of(augment.mixup, negative, model=tiny_model(2, dtype=jnp.bfloat16))
    state, _ = stepper(recipe, DEVICES)(initial_state(recipe, 0, SIZE))
    for leaf in jax.tree.leaves(state):
        assert np.all(leaf == leaf[0])
        assert leaf.dtype.name in ("float32", "int32", "uint32")


def test_views_steps_and_seeds_draw_differently_and_all_devices_alike():
    draws = []

    def spy(key, images, labels):
        jax.debug.callback(lambda bits: draws.append(int(bits)), jax.random.bits(key))
        return images, labels

    recipe = recipe_of(spy, spy)
    state, step = initial_state(recipe, 0, SIZE), stepper(recipe, DEVICES)
    for changes in {}, {}, {"step": np.int32(1)}, {"seed": np.uint32(1)}:
        step(state._replace(**changes))
    jax.effects_barrier()
    assert (len(draws), len(set(draws))) == (4 * 2 * DEVICES, 3 * 2)


def test_adapting_changes_its_augmenter_alone_and_alike_on_any_number_of_devices():
    recipe = recipe_of(unchanged, adversarial_tint(period=1))
    state = initial_state(recipe, 0, SIZE)

    def adapt(recipe, *arguments):
        return adapt_step(recipe, 1, *arguments)

    (one, metrics), (several, _) = (first(stepper(recipe, n, adapt)(state)) for n in (1, DEVICES))
    assert np.all(one.augmenters[1]["tint"] != 0)
    assert list(metrics) == ["view1/loss"]
    chex.assert_trees_all_close(one.augmenters, several.augmenters, atol=1e-5)
    chex.assert_trees_all_equal(one._replace(augmenters=()), state._replace(augmenters=()))


def placed(recipe):
    return devices.replicate(initial_state(recipe, 0, SIZE)), batches_for(recipe)


def test_the_step_compiles_once_and_donates_its_state():
    recipe = recipe_of(unchanged)
    state, batches = placed(recipe)
    step = devices.pmap_step(partial(train_step, on_devices(recipe)), donate_first=True)
    batch = next(batches)
    step.lower(state, batch).compile()
    compilations = []

    def listener(event, *_, **__):
        compilations.extend([event] if event.endswith("backend_compile_duration") else [])

    jax.monitoring.register_event_duration_secs_listener(listener)
    for _ in range(3):
        old, (state, _) = state, step(state, next(batches))
        assert all(leaf.is_deleted() for leaf in jax.tree.leaves(old.params))
    assert not compilations
    jax.jit(lambda: jnp.arange(3))()
    jax.monitoring.unregister_event_duration_listener(listener)
    assert compilations, "the listener hears nothing"


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_accelerators(platform, monkeypatch):
    monkeypatch.setattr(forward, "with_fast_convolutions", lambda function, **_: function())
    recipe = recipe_of(*THE_PAPERS, *OTHERS, model=tiny_model(8, dtype=jnp.bfloat16))
    state, batches = placed(recipe)
    step = jax.jit(devices.pmap_step(partial(train_step, on_devices(recipe))))
    text = step.trace(state, next(batches)).lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.convolution" in text
    assert "xbf16>" in text


def test_the_average_warms_up_and_covers_batch_statistics():
    recipe = recipe_of(unchanged, average_decay=0.2)
    state, step = initial_state(recipe, 0, SIZE), stepper(recipe, 1)
    expected = state.variables
    for decay in 0.1, 2 / 11, 0.2:
        state = first(step(state)[0])
        expected = optax.incremental_update(expected, state.variables, decay)
        chex.assert_trees_all_close(state.evaluated, expected, atol=1e-6)
