import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax import lanes
from mdajax.training import devices
from tests.support import DEVICES, run_python


@pytest.fixture(autouse=True)
def devices_as_lanes(monkeypatch):
    monkeypatch.setattr(lanes, "_cpu_lanes", DEVICES)


def centred(x, pooled_axes):
    return jnp.sin(x - jax.lax.pmean(x.mean(), pooled_axes))


def shared(x):
    return lanes.share_out(centred, x, axis=1)


@pytest.mark.parametrize("shape", [(8, 8), (3, 8), (5, 7)])
@pytest.mark.parametrize(
    "function", [shared, lambda x: lanes.map_rows(lambda row: shared(row[None]), x)]
)
def test_sharing_out_keeps_values_and_gradients(function, shape):
    x = np.random.RandomState(0).randn(*shape).astype(np.float32)
    outcome = jax.value_and_grad(lambda x: (function(x) ** 3).sum())
    value, gradient = devices.spread(lambda x: devices.mean(outcome(x)))(devices.replicate(x))
    np.testing.assert_allclose(value[0], outcome(x)[0], atol=1e-5)
    np.testing.assert_allclose(gradient[0], outcome(x)[1], atol=1e-5)


def test_each_lane_takes_its_own_part():
    def mark(part, _):
        return part + jax.lax.axis_index(lanes.AXIS)

    marked = devices.spread(lambda x: lanes.share_out(mark, x))(jnp.zeros((DEVICES, 2 * DEVICES)))
    np.testing.assert_array_equal(marked[0], np.arange(DEVICES).repeat(2))


def test_a_users_own_devices_are_not_taken_for_lanes():
    x = np.random.RandomState(0).randn(DEVICES, 2, 8).astype(np.float32)
    np.testing.assert_allclose(jax.pmap(shared, "devices")(x), jax.vmap(shared)(x), atol=1e-6)


@pytest.mark.parametrize(
    ("before", "batch", "is_split"), [("", 840, 1), ("", 11, 0), ("jax.devices();", 840, 0)]
)
def test_every_core_gets_a_lane_if_the_batch_divides_and_jax_has_not_started(
    before, batch, is_split
):
    program = (
        "import os; del os.environ['JAX_NUM_CPU_DEVICES']; import jax, mdajax;"
        f"{before} mdajax.use_every_core({batch}); print(jax.device_count('cpu'))"
    )
    cores = min(len(os.sched_getaffinity(0)), 8)
    assert int(run_python("-c", program).stdout) == (cores if is_split else 1)
