import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax.augment import EFFICIENTNET, INCREASING, Span, policies, randaugment
from mdajax.augment.operations import OPERATIONS

KEY = jax.random.key(0)
RAMP = np.linspace(0, 255, 32 * 48).reshape(32, 48, 1) * [1, 0.8, 0.5] // 1 / 255


def draw(magnitude, table):
    choice = policies._draw(KEY, (3200, 32, 48, 3), table, magnitude)
    operation, amount = np.asarray(choice.operation), np.asarray(choice.amount, float)
    return {
        name: amount[operation == i].round(4) for i, name in enumerate(OPERATIONS) if name in table
    }


def on_ramp(magnitude, table):
    """Each operation's outputs. One key makes the same draws at every magnitude."""
    images = jnp.array(RAMP[None].repeat(200, 0), jnp.float32)
    outputs, _ = randaugment(
        KEY, images, jnp.ones((200, 1)), num_ops=1, magnitude=magnitude, table=table
    )
    drawn = policies._draw(jax.random.split(KEY, 1)[0], images.shape, table, magnitude).operation
    return {
        name: np.asarray(outputs)[drawn == i] for i, name in enumerate(OPERATIONS) if name in table
    }


def test_the_papers_table_has_the_amounts_that_it_describes():
    assert set(draw(1, EFFICIENTNET)["rotate"]) == {-3, 3}
    assert set(draw(1, EFFICIENTNET)["cutout"]) == {4}
    amounts = {name: set(values) for name, values in draw(6, EFFICIENTNET).items()}
    assert amounts["rotate"] == {-18, 18}
    assert amounts["shear_y"] == {-0.18, 0.18}
    assert amounts["translate_x"] == {-0.27, 0.27}
    assert amounts["posterize"] == {2.4}
    assert amounts["solarize"] == {153.6}
    assert amounts["solarize_add"] == {66}
    assert amounts["contrast"] == {1.18}


def test_operations_are_drawn_uniformly():
    assert all(150 < len(values) < 250 for values in draw(5, INCREASING).values())


def test_by_default_every_amount_starts_at_the_identity_and_grows():
    changes = [
        {name: np.abs(out - RAMP).mean() for name, out in on_ramp(magnitude, INCREASING).items()}
        for magnitude in (0, 2, 6, 10)
    ]
    for name in set(INCREASING) - {"autocontrast", "equalize", "invert", "sharpness"}:
        none, *growing = (change[name] for change in changes)
        assert none < 1e-6 < growing[0] < growing[1] < growing[2], name


@pytest.mark.parametrize("table", [INCREASING, EFFICIENTNET])
@pytest.mark.parametrize("magnitude", [1, 6])
def test_no_operation_blanks_an_image(table, magnitude):
    for name, outputs in on_ramp(magnitude, table).items():
        assert np.ptp(outputs, axis=(1, 2)).max(-1).min() > 0, name


def test_operations_apply_in_turn():
    images, labels = jnp.array(RAMP[None], jnp.float32), jnp.ones((1, 1))
    for num_ops, expected in enumerate([images, 1 - images, images]):
        actual, _ = randaugment(KEY, images, labels, num_ops=num_ops, table={"invert": Span()})
        np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("side", [32, 160])
def test_scratch_memory_stays_a_small_multiple_of_the_batch(side):
    images = jax.ShapeDtypeStruct((128, side, side, 3), jnp.float32)
    compiled = jax.jit(randaugment).lower(KEY, images, jnp.ones((128, 1))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * 4 * images.size
