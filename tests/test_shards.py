import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax.shards import Shards, moments
from mdajax.training import devices


def normalised(shards, x):
    part, (_, mask) = shards.take(x), shards.rows(len(x))
    mean, variance = moments(part, shards.axes, None if mask is None else mask[:, None])
    return shards.gather(jnp.sin((part - mean) / variance), len(x))


@pytest.mark.parametrize("rows", [8, 7, 2])
@pytest.mark.parametrize("function", [normalised, lambda shards, x: shards.apply(jnp.sin, x)])
def test_sharing_rows_among_devices_keeps_values_and_gradients(function, rows):
    def outcome(shards, x):
        return shards.mean(jax.value_and_grad(lambda x: (function(shards, x) ** 3).sum())(x))

    x = np.random.RandomState(0).randn(rows, 3).astype(np.float32)
    shared = devices.pmap_step(lambda x: outcome(devices.shards(), x))(devices.replicate(x))
    for actual, expected in zip(devices.unreplicate(shared), outcome(Shards(), x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4)
