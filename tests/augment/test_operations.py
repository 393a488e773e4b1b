"""RandAugment's 16 operations against Pillow, through the dispatch that RandAugment uses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from mdajax.augment import operations
from mdajax.augment.operations import OPERATIONS, Choice, apply_in_turn
from tests.support import BLEND_SLACK

GREY, CENTRE = (128, 128, 128), (3, 20)
FACTORS = 0.1, 0.28, 1.0, 1.18, 1.9


def affine(image, *coefficients):
    return image.transform(image.size, Image.AFFINE, coefficients, Image.NEAREST, fillcolor=GREY)


def cutout(image, side):
    top, left = (position - side // 2 for position in CENTRE)
    ImageDraw.Draw(image).rectangle((left, top, left + side - 1, top + side - 1), GREY)
    return image


def enhance(kind):
    return lambda image, factor: kind(image).enhance(factor)


PILLOW = {
    "rotate": (lambda im, a: im.rotate(a, Image.NEAREST, fillcolor=GREY), (0, 3, -18, 30)),
    "shear_x": (lambda im, a: affine(im, 1, a, 0, 0, 1, 0), (0.03, -0.18, 0.3)),
    "shear_y": (lambda im, a: affine(im, 1, 0, 0, a, 1, 0), (0.03, -0.18, 0.3)),
    "translate_x": (lambda im, a: affine(im, 1, 0, a * im.width, 0, 1, 0), (0.045, -0.27, 0.45)),
    "translate_y": (lambda im, a: affine(im, 1, 0, 0, 0, 1, a * im.height), (0.045, -0.27, 0.45)),
    "autocontrast": (lambda im, a: ImageOps.autocontrast(im), (0,)),
    "equalize": (lambda im, a: ImageOps.equalize(im), (0,)),
    "invert": (lambda im, a: ImageOps.invert(im), (0,)),
    "posterize": (lambda im, a: ImageOps.posterize(im, max(1, int(a))), (0, 1, 2.4, 4, 8)),
    "solarize": (lambda im, a: ImageOps.solarize(im, int(a)), (0, 25.6, 153.6, 256)),
    "solarize_add": (lambda im, a: im.point(lambda v: v + a if v < 128 else v), (0, 66, 110)),
    "color": (enhance(ImageEnhance.Color), FACTORS),
    "contrast": (enhance(ImageEnhance.Contrast), FACTORS),
    "brightness": (enhance(ImageEnhance.Brightness), FACTORS),
    "sharpness": (enhance(ImageEnhance.Sharpness), FACTORS),
    "cutout": (cutout, (1, 4, 9, 24)),
}


def one_round(images, choices):
    return apply_in_turn(images, jax.tree.map(lambda x: x[None], choices))


def sample_images(size):
    random = np.random.RandomState(0)
    ranges = (0, 256), (40, 180), (100, 104), (77, 78), (0, 1), (255, 256)
    return np.stack([random.randint(*r, (*size, 3)) for r in ranges]).astype(np.uint8)


@pytest.mark.parametrize("size", [(32, 32), (21, 48), (3, 3)])
@pytest.mark.parametrize(
    "apply",
    [jax.jit(one_round), jax.jit(jax.vmap(operations._dispatcher(OPERATIONS, 2)))],
    ids=["cpu", "accelerator"],
)
@pytest.mark.parametrize("name", PILLOW)
def test_an_operation_matches_pillow(name, apply, size):
    images = sample_images(size)
    reference, amounts = PILLOW[name]
    for amount in amounts:
        choice = Choice(OPERATIONS.index(name), np.float32(amount), np.array(CENTRE))
        actual = apply(images, Choice(*(jnp.array([value] * len(images)) for value in choice)))
        expected = np.stack([reference(Image.fromarray(image), amount) for image in images])
        # Pillow's own floating-point error leaves some autocontrast values one level low.
        slack = name == "autocontrast" or (amounts is FACTORS and BLEND_SLACK)
        np.testing.assert_allclose(np.int32(actual), expected, atol=slack)


def test_there_are_sixteen():
    assert set(OPERATIONS) - set(PILLOW) == {"hue", "identity"}
