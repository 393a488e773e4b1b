import jax.numpy as jnp
import numpy as np
import pytest

from mdajax.config.fields import from_fields
from mdajax.runs.build import build_experiment

PARAMS = {"norm1": {"scale": jnp.ones(())}, "linear": {"bias": jnp.ones(())}}


def make_optimizer(steps, **options):
    fields = {f"optimizer.{name}": value for name, value in options.items()}
    config = from_fields({"data.name": "fashion_mini", "steps": steps, **fields})
    return build_experiment(config).recipe.optimizer


def decay_steps(**options):
    """With no gradient or momentum and a decay of 1, each update is minus the rate."""
    optimizer = make_optimizer(steps=10, learning_rate=2, momentum=0, weight_decay=1, **options)
    state, zeros = optimizer.init(PARAMS), {"norm1": {"scale": 0.0}, "linear": {"bias": 0.0}}
    for _ in range(10):
        updates, state = optimizer.update(zeros, state, PARAMS)
        yield -updates["linear"]["bias"], -updates["norm1"]["scale"]


def test_the_rate_warms_up_over_its_share_and_then_follows_a_cosine():
    rates, _ = zip(*decay_steps(warmup_share=0.2), strict=True)
    np.testing.assert_allclose(rates, [0, 1, *(1 + np.cos(np.arange(8) / 8 * np.pi))], atol=1e-6)


@pytest.mark.parametrize(("decay_batch_norm", "expected"), [(True, 2), (False, 0)])
def test_batch_norm_can_be_spared_the_decay(decay_batch_norm, expected):
    assert next(decay_steps(decay_batch_norm=decay_batch_norm)) == (2, expected)


def test_clipping_counts_the_decay_as_part_of_the_gradient():
    assert np.hypot(*next(decay_steps(clip_norm=0.5))) == pytest.approx(2 * 0.5)


def test_adamw_moves_the_classifier_faster_by_its_factor():
    params = {"head0": {name: {"kernel": np.ones(2)} for name in ("block1", "classifier")}}
    optimizer = make_optimizer(
        name="adamw",
        steps=9,
        learning_rate=0.01,
        momentum=0.9,
        weight_decay=0.5,
        classifier_factor=10,
    )
    updates = optimizer.update(params, optimizer.init(params), params)[0]["head0"]
    assert [own["kernel"][0] for own in updates.values()] == pytest.approx([-0.015, -0.15], 1e-4)
