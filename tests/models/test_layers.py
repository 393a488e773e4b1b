import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax.models.layers import BatchNorm, Conv, Mode, halve


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_agrees_with_flax(training):
    random = np.random.RandomState(0)
    x = jnp.array(2 + 3 * random.randn(4, 5, 6, 3))
    scale, bias, mean, var = jnp.array(0.5 + random.rand(4, 3))
    params, stats = {"scale": scale, "bias": bias}, {"mean": mean, "var": var}

    def outcome(layer, *arguments):
        def objective(params, x):
            variables = {"params": params, "batch_stats": stats}
            y, new = layer.apply(variables, x, *arguments, mutable="batch_stats")
            return jnp.sin(y).sum(), (y, new)

        return jax.grad(objective, (0, 1), has_aux=True)(params, x)

    expected = outcome(nn.BatchNorm(not training, momentum=0.9))
    chex.assert_trees_all_close(outcome(BatchNorm(), Mode(training)), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_constant_input_stays_finite_with_float32_statistics(dtype):
    x = jnp.full((7, 5, 5, 1), 1000.1, dtype) * jnp.arange(1, 33, dtype=dtype)
    y, variables = BatchNorm().init_with_output(jax.random.key(0), x, Mode(training=True))
    assert y.dtype == dtype
    chex.assert_tree_all_finite((y, variables))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(variables)} == {"float32"}


def test_groups_agree_with_flax():
    x = np.random.RandomState(0).randn(2, 7, 8, 6).astype(np.float32)
    y, variables = Conv(4, stride=2, groups=2).init_with_output(jax.random.key(0), x, Mode())
    reference = nn.Conv(4, (3, 3), 2, padding=1, feature_group_count=2, use_bias=False)
    np.testing.assert_allclose(y, reference.apply(variables, x), atol=1e-5)


def test_halving_is_average_pooling_that_ignores_the_padding():
    x = np.random.RandomState(0).randn(2, 5, 8, 3).astype(np.float32)
    expected = nn.avg_pool(x, (2, 2), (2, 2), "SAME", count_include_pad=False)
    np.testing.assert_allclose(halve(x), expected, atol=1e-6)
