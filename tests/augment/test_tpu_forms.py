"""A TPU's forms give the pixels that any other device's do, and index no single pixel."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdajax import augment
from mdajax.augment import indexing
from mdajax.augment.operations import OPERATIONS, Choice, apply_in_turn
from mdajax.augment.teach import sliced_wasserstein
from mdajax.augment.teach.network import AugmenterNetwork, transform
from mdajax.augment.teach.transforms import MAX_CHANGE, warp_bilinear

KEY = jax.random.key(0)
# The strongest of any table.
AMOUNTS = {"rotate": 135, "shear_x": 0.99, "shear_y": -0.99, "translate_x": 0.45, "equalize": 0}
SIZES = [(32, 32), (70, 45)]


def in_both_forms(monkeypatch, function):
    indexed = jax.jit(lambda: function())()
    monkeypatch.setattr(indexing, "_by_platform", lambda _, multiplied, *x: multiplied(*x))
    return indexed, jax.jit(lambda: function())()


@pytest.mark.parametrize("size", SIZES)
def test_operations_give_the_same_pixels(size, monkeypatch):
    chosen = np.array([OPERATIONS.index(name) for name in AMOUNTS] * 2)
    amounts = np.outer([1, -0.3], [*AMOUNTS.values()]).astype("f4").ravel()
    choices = Choice(chosen[None], amounts[None], np.zeros((1, len(chosen), 2), int))
    images = np.random.RandomState(0).randint(30, 200, (len(chosen), *size, 3), np.uint8)
    indexed, multiplied = in_both_forms(monkeypatch, lambda: apply_in_turn(images, choices))
    assert np.any(indexed != images, (1, 2, 3)).all()
    np.testing.assert_array_equal(indexed, multiplied)


@pytest.mark.parametrize("size", SIZES)
def test_the_learned_warp_gives_the_same_pixels_and_gradients(size, monkeypatch):
    random = np.random.RandomState(0)
    images = random.rand(6, *size, 3).astype("f4")
    changes = random.choice([-MAX_CHANGE, MAX_CHANGE], (6, 2, 3)).astype("f4")

    def warp_and_back():
        warped, back = jax.vjp(warp_bilinear, images, changes)
        return warped, *back(images)

    for indexed, multiplied in zip(*in_both_forms(monkeypatch, warp_and_back), strict=True):
        np.testing.assert_allclose(indexed, multiplied, atol=1e-4 * np.abs(indexed).max())


def learned(key, images, labels):
    def loss(params):
        augmented, recoloured = transform(params, key, images, labels)
        return augmented.sum() + sliced_wasserstein(key, images, recoloured)

    return jax.grad(loss)(AugmenterNetwork().init(key, images, labels)["params"])


def indices_a_pixel(function, side, platform):
    """Over all gathers and scatters of the lowered program."""
    images, labels = (jax.ShapeDtypeStruct(s, jnp.float32) for s in ((4, side, side, 3), (4, 5)))
    text = jax.jit(function).trace(KEY, images, labels).lower(lowering_platforms=(platform,))
    operands = r'"stablehlo\.(?:gather|scatter)".*?[>)] : \(tensor<\S*>, tensor<((?:\d+x)*)'
    shapes = re.findall(operands, text.as_text(), re.DOTALL)
    return sum(math.prod(map(int, shape.split("x")[:-2])) for shape in shapes) / (4 * side**2)


@pytest.mark.parametrize("side", [32, pytest.param(224, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "function",
    [augment.randaugment, augment.trivial_augment, augment.autoaugment, augment.augmix, learned],
)
def test_a_tpu_gets_no_index_for_each_pixel(function, side):
    assert indices_a_pixel(function, side, "tpu") < 0.1 < indices_a_pixel(function, side, "cuda")


def test_nor_do_its_crops():
    assert 0 < indices_a_pixel(augment.random_crop, 32, "tpu") < 0.01
