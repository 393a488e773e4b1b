from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax import UserError
from mdajax.backbones import BACKBONES, find_backbone
from mdajax.models.layers import Mode
from mdajax.models.networks import (
    MultiHead,
    Network,
    Normalization,
    count_parameters,
    plain_network,
)
from tests.support import random_model, tiny_model

KEY = jax.random.key(0)
AS_IS = Normalization((0,) * 3, (1,) * 3)
VIEWS = np.random.RandomState(0).rand(3, 2, 8, 12, 3).astype(np.float32)


def parameters(model):
    return count_parameters(jax.eval_shape(model.init, KEY, jnp.zeros((1, 32, 32, 3)))["params"])


@pytest.mark.parametrize(
    ("name", "classes", "expected"),
    [
        ("resnet32", 10, 466_906),
        ("resnet32", 100, 472_756),
        ("wrn28_2", 100, 1_479_220),
        ("wrn40_2", 10, 2_243_546),
        ("wrn28_10", 100, 36_536_884),
        ("densenet40", 100, 188_092),
        ("resnext29_2x32d", 100, 3_845_284),
        ("preact_resnet18", 200, 11_269_640),
        ("resnet18", 1000, 11_689_512),
        ("resnet50", 1000, 25_557_032),
        ("resnet_rs50", 1000, 35_691_912),
    ],
)
def test_a_backbone_has_its_reference_parameter_count(name, classes, expected):
    assert parameters(Network(find_backbone(name).stages(classes), AS_IS)) == expected


@pytest.mark.parametrize(
    ("name", "shared_blocks", "expected"),
    [
        ("wrn28_2", -1, 3 * 1_479_220),
        ("wrn28_2", 0, 3 * 1_479_220 - 2 * 432),
        ("wrn28_2", 1, 4_296_572),
        ("wrn28_2", 3, 1_479_220 + 2 * (256 + 12_900)),
        ("resnet32", 1, 1_370_620),
    ],
)
def test_blocks_are_shared_as_the_paper_counts_them(name, shared_blocks, expected):
    assert (
        parameters(MultiHead(find_backbone(name).stages(100), AS_IS, 3, shared_blocks)) == expected
    )


def test_resnet_rs_splits_as_the_paper_splits_it():
    assert (
        parameters(MultiHead(find_backbone("resnet_rs50").stages(1000), AS_IS, 3, 3)) == 82_317_656
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, part in BACKBONES.items() if part.is_shipped])
def test_every_backbone_splits_at_every_block_on_odd_sizes(name):
    stages, views = find_backbone(name).stages(7), jnp.zeros((2, 3, 37, 50, 3))
    whole = parameters(Network(stages, AS_IS))
    counts = []
    for shared_blocks in range(-1, len(stages) - 1):
        model = MultiHead(stages, AS_IS, 2, shared_blocks, jnp.bfloat16)
        variables = jax.eval_shape(model.init, KEY, views[0])
        train = partial(model.apply, mode=Mode(True), mutable="batch_stats")
        assert jax.eval_shape(train, variables, views[0])[0].shape == (2, 3, 7)
        assert count_parameters(plain_network(model, variables, 1)[1]["params"]) == whole
        counts.append(count_parameters(variables["params"]))
    assert counts[0] == 2 * whole
    assert np.all(np.diff(counts) < 0)


@pytest.mark.parametrize("name", ["wrn27_2", "wrn4_1", "wrn28_0", "wrn28-2", "resnet33"])
def test_an_impossible_name_is_refused(name):
    with pytest.raises(UserError, match=name):
        find_backbone(name)


@pytest.mark.parametrize("shared_blocks", [-1, 0, 1])
def test_a_plain_network_computes_its_head_and_heads_differ(shared_blocks):
    model = tiny_model(3, shared_blocks=shared_blocks)
    variables = model.lazy_init(KEY, VIEWS[0])
    logits = model.apply(variables, VIEWS[0])
    for head in range(3):
        network, own = plain_network(model, variables, head)
        np.testing.assert_allclose(network.apply(own, VIEWS[0]), logits[head], atol=1e-6)
        assert not np.allclose(logits[head], logits[head - 1])


@pytest.mark.slow
def test_a_shipped_backbone_can_be_mapped_and_differentiated_forward_and_twice():
    model = random_model("wrn10_1")

    def loss(images):
        logits, _ = model.network.apply(model.variables, images, Mode(True), mutable="batch_stats")
        return jnp.sin(logits).sum()

    @jax.jit
    @jax.vmap
    def both_ways(x):
        slope, curvature = jax.jvp(jax.grad(loss), (x,), (x**2,))
        backward = jax.grad(lambda y: jnp.vdot(jax.grad(loss)(y), x**2))(x)
        return (jax.jvp(loss, (x,), (x**2,))[1], curvature), (jnp.vdot(slope, x**2), backward)

    forward, backward = both_ways(VIEWS)
    assert np.abs(forward[1]).max() > 1e-3
    chex.assert_trees_all_close(forward, backward, atol=1e-4)
