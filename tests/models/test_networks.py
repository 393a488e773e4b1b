from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax import UserError
from mdajax.models import backbones
from mdajax.models.backbones import find_backbone
from mdajax.models.layers import Mode
from mdajax.models.networks import (
    MultiHead,
    Network,
    Normalization,
    apply_to_views,
    count_parameters,
    plain_network,
)
from tests.support import tiny_model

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
    assert parameters(Network(find_backbone(name)(classes), AS_IS)) == expected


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
    assert parameters(MultiHead(find_backbone(name)(100), AS_IS, 3, shared_blocks)) == expected


def test_resnet_rs_splits_as_the_paper_splits_it():
    assert parameters(MultiHead(find_backbone("resnet_rs50")(1000), AS_IS, 3, 3)) == 82_317_656


@pytest.mark.slow
@pytest.mark.parametrize("name", backbones._SHIPPED)
def test_every_backbone_splits_at_every_block_on_odd_sizes(name):
    stages, views = find_backbone(name)(7), jnp.zeros((2, 3, 37, 50, 3))
    whole = parameters(Network(stages, AS_IS))
    counts = []
    for shared_blocks in range(-1, len(stages) - 1):
        model = MultiHead(stages, AS_IS, 2, shared_blocks, jnp.bfloat16)
        variables = jax.eval_shape(model.init, KEY, views[0])
        logits, _ = jax.eval_shape(partial(apply_to_views, model), variables, views, KEY)
        assert logits.shape == (2, 2, 3, 7)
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


def test_views_share_their_batch_statistics_as_one_big_batch_would():
    model = tiny_model(2)
    variables = model.lazy_init(KEY, VIEWS[0])
    logits, changes = apply_to_views(model, variables, VIEWS, KEY)
    stats = jax.tree.map(np.add, variables["batch_stats"], changes)
    joined, new = model.apply(variables, np.concatenate(VIEWS), Mode(True), mutable="batch_stats")
    chex.assert_trees_all_close(
        (logits, stats), (joined.reshape(2, 3, 2, -1), new["batch_stats"]), atol=1e-5
    )


def test_unpooled_views_are_normalised_each_on_its_own():
    model = tiny_model(2)
    variables = model.lazy_init(KEY, VIEWS[0])
    logits, _ = apply_to_views(model, variables, VIEWS, KEY, pool_views=False)
    alone, _ = model.apply(variables, VIEWS[1], Mode(True), mutable="batch_stats")
    np.testing.assert_allclose(logits[:, 1], alone, atol=1e-5)
