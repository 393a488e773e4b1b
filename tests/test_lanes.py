import os

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax import lanes
from mdajax.models.layers import Mode
from mdajax.models.networks import training_pass
from mdajax.training import devices
from tests.support import DEVICES, run_python, tiny_model


@pytest.fixture(autouse=True)
def devices_as_lanes(monkeypatch):
    monkeypatch.setattr(lanes, "_cpu_lanes", DEVICES)


def normalised(x):
    mean, variance = lanes.moments(x[..., None], axis=1)
    return jnp.sin((x - mean) / variance), None


def shared(x):
    return lanes.share_out(normalised, x, axis=1, joined_axis=1)[0]


@pytest.mark.parametrize("shape", [(8, 8), (3, 8), (5, 7), (2, 2)])
@pytest.mark.parametrize(
    "function", [shared, lambda x: lanes.map_rows(lambda row: shared(row[None]), x)]
)
def test_sharing_out_keeps_values_and_gradients(function, shape):
    x = np.random.RandomState(0).randn(*shape).astype(np.float32)
    outcome = jax.value_and_grad(lambda x: (function(x) ** 3).sum())
    value, gradient = devices.spread(lambda x: devices.mean(outcome(x)))(devices.replicate(x))
    np.testing.assert_allclose(value[0], outcome(x)[0], atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(gradient[0], outcome(x)[1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("count", [5, 8])
def test_a_network_with_dropout_gives_the_same_in_lanes(count):
    model, key = tiny_model(2), jax.random.key(0)
    images = np.random.RandomState(0).rand(count, 8, 8, 3).astype(np.float32)
    variables = jax.jit(model.init)(key, images)

    def run(images, dropout=0.5):
        return training_pass(model, variables, images, key, Mode(True, dropout=dropout))

    in_lanes = devices.unreplicate(devices.spread(run)(devices.replicate(images)))
    chex.assert_trees_all_close(in_lanes, jax.jit(run)(images), atol=1e-5)
    assert not np.allclose(in_lanes[0], run(images, 0)[0], atol=1e-3)


def test_each_lane_takes_its_own_part():
    def mark(part):
        return part + jax.lax.axis_index(lanes.AXIS), None

    marked = devices.spread(lambda x: lanes.share_out(mark, x)[0])(
        jnp.zeros((DEVICES, 2 * DEVICES))
    )
    np.testing.assert_array_equal(marked[0], np.arange(DEVICES).repeat(2))


def test_a_users_own_devices_are_not_taken_for_lanes():
    x = np.random.RandomState(0).randn(DEVICES, 2, 8).astype(np.float32)
    np.testing.assert_allclose(jax.pmap(shared, "devices")(x), jax.vmap(shared)(x), atol=1e-6)


@pytest.mark.parametrize("before", ["", "jax.devices();"])
def test_every_core_gets_a_lane_unless_jax_has_started(before):
    program = (
        "import os; del os.environ['JAX_NUM_CPU_DEVICES']; import jax, mdajax;"
        f"{before} mdajax.use_every_core(); print(jax.device_count('cpu'))"
    )
    cores = min(len(os.sched_getaffinity(0)), 8)
    assert int(run_python("-c", program).stdout) == (1 if before else cores)
