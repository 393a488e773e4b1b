"""TrivialAugment, AutoAugment, AugMix, colour jitter and random erasing."""

import colorsys

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from mdajax import augment
from mdajax.augment import colour, magnitudes
from mdajax.augment.learned_policies import POLICIES
from tests.support import BLEND_SLACK

KEY = jax.random.key(0)
PIXELS = np.random.RandomState(0).randint(40, 200, (20, 24, 3), np.uint8)
PIXELS[0, 0] = 1  # Too dark for any solarizing to invert.
PICTURE = Image.fromarray(PIXELS)


def draws(function, count, pixels=PIXELS, **options):
    """`count` views of one image, in levels from 0 to 255."""
    images = np.broadcast_to(pixels / np.float32(255), (count, *pixels.shape))
    return np.round(255 * np.asarray(function(KEY, images, np.ones((count, 1)), **options)[0]))


def share_equal(views, picture, slack=0):
    return (np.abs(views - np.asarray(picture)) <= slack).all((1, 2, 3)).mean()


def test_trivial_augment_draws_one_of_14_operations_at_one_of_31_levels():
    views = draws(augment.trivial_augment, 6000)
    assert share_equal(views, ImageOps.equalize(PICTURE)) == pytest.approx(1 / 14, abs=0.015)
    # Levels 28 to 30 keep two bits.
    assert share_equal(views, ImageOps.posterize(PICTURE, 2)) == pytest.approx(3 / 434, abs=0.004)
    assert share_equal(views, ImageEnhance.Brightness(PICTURE).enhance(1.99), BLEND_SLACK) > 0


@pytest.mark.parametrize(
    ("table", "levels", "bits"),
    [(magnitudes.AUTOAUGMENT, 9, 4), (magnitudes.trivial_table(9, 9), 30, 6)],
)
def test_posterize_and_solarize_round_as_published(table, levels, bits):
    ramp = np.arange(256, dtype=np.uint8)
    for t in np.linspace(0, 1, levels + 1):
        kept, threshold = (np.interp(t, [0, 1], table[n][:2]) for n in ("posterize", "solarize"))
        assert len(np.unique(colour.posterize(ramp, kept))) == 2 ** (8 - round(bits * t))
        assert np.sum(colour.solarize(ramp, threshold) == ramp) == np.ceil(255 * (1 - t) - 1e-9)


@pytest.mark.parametrize("policy", POLICIES)
def test_autoaugment_applies_each_step_by_its_chance(policy):
    def chance(pair, names):
        """That just the steps with these names are applied."""
        return np.prod([p if name in names else 1 - p for name, p, _ in pair])

    views, pairs = draws(augment.autoaugment, 6000, policy=policy), POLICIES[policy]
    assert len(pairs) == 25
    inverted = sum(chance(pair, {"invert"}) for pair in pairs if "invert" in str(pair)) / 25
    assert share_equal(views, 255 - PIXELS) == pytest.approx(inverted, abs=0.006)
    untouched = sum(chance(pair, set()) for pair in pairs) / 25
    assert untouched - 0.02 < share_equal(views, PIXELS) < untouched + 0.08


def test_autoaugment_keeps_the_order_and_levels_of_a_pair():
    first = ImageOps.solarize(PICTURE, 255 * (1 - 3 / 9) - 1e-9)
    views = draws(augment.autoaugment, 6000, policy="imagenet")
    assert share_equal(views, ImageOps.equalize(first)) == pytest.approx(0.36 / 25, abs=0.005)


def test_augmix_is_a_convex_blend_that_departs_further_with_severity():
    # At this severity every operation leaves this grey as it is.
    assert np.all(draws(augment.augmix, 200, np.full_like(PIXELS, 128)) == 128)
    mild, severe = (np.abs(draws(augment.augmix, 200, severity=s) - PIXELS) for s in (0.1, 10))
    assert 1 < mild.mean() < severe.mean() / 1.5


@given(st.floats(-0.5, 0.5))
def test_hue_turns_the_wheel_as_colorsys_does(turns):
    pixels = np.uint8([[*PIXELS[0], (9, 9, 9), (255, 255, 0), (0, 200, 200)]])
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels[0].astype(float)]
    expected = [colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv]
    np.testing.assert_allclose(colour.hue(pixels, turns)[0], expected, atol=0.501)


def test_color_jitter_changes_only_what_it_is_told_to():
    off = dict.fromkeys(["brightness", "contrast", "saturation", "hue"], 0)
    assert share_equal(draws(augment.color_jitter, 200, **off), PIXELS) == 1
    views = draws(augment.color_jitter, 200, **off | {"brightness": 0.2})
    factors = ((views + 0.5) / PIXELS)[:, 1:]
    assert factors.std((1, 2, 3)).max() < 0.01
    means = factors.mean((1, 2, 3))
    assert (means.min(), means.max()) == pytest.approx((0.8, 1.2), abs=0.02)


def test_random_erasing_paints_one_whole_box_in_half_the_images():
    erased = draws(augment.random_erasing, 1000, fill=(1, 0, 0))[..., 0] == 255
    boxes = erased[erased.any((1, 2))]
    assert len(boxes) == pytest.approx(500, abs=50)
    np.testing.assert_array_equal(boxes, boxes.any(2)[:, :, None] & boxes.any(1)[:, None])
    shares = boxes.mean((1, 2))
    assert (shares.min(), shares.max()) == pytest.approx((0.02, 1 / 3), rel=0.25)
    assert all(boxes.any((0, axis)).all() for axis in (1, 2))
