import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from mdajax.data import copies
from mdajax.data.copies import group_copies, signature


def picture(pixels):
    return Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).convert("RGB")


def fractal(seed, height=192, width=256):
    """Coloured noise whose spectrum falls off like a photo's."""
    noise = np.random.RandomState(seed).normal(size=(3, height, width))
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf
    planes = np.fft.irfft2(np.fft.rfft2(noise) / frequency**1.2)
    planes += planes.sum(0)
    return picture(128 + 40 * planes.transpose(1, 2, 0) / planes.std())


def encoded(photo, kind, quality):
    photo.save(file := io.BytesIO(), kind, quality=quality)
    return Image.open(file).convert("RGB")


def signatures(pictures):
    return np.stack([signature(p) for p in pictures])


def merged(pictures):
    """The sizes of the groups that hold more than one picture."""
    sizes = np.bincount(group_copies(signatures(pictures)))
    return sizes[sizes > 1].tolist()


@pytest.fixture(scope="module")
def photos():
    return [fractal(seed) for seed in range(20)]


CHANGES = {
    "quarter size": lambda p: p.resize((64, 48)),
    "jpeg": lambda p: encoded(p, "JPEG", 30),
    "webp": lambda p: encoded(p, "WEBP", 50),
    "centre crop": lambda p: p.crop((13, 10, 243, 182)),
    "one side cropped": lambda p: p.crop((25, 0, 256, 192)),
    "corner crop": lambda p: p.crop((0, 0, 236, 177)),
    "brighter": lambda p: ImageEnhance.Brightness(p).enhance(1.1),
    "less contrast": lambda p: ImageEnhance.Contrast(p).enhance(0.85),
    "mirrored": ImageOps.mirror,
    "several": lambda p: encoded(ImageOps.mirror(p.crop((12, 2, 250, 184))).reduce(2), "JPEG", 60),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_joins_its_original_and_no_other(photos, change):
    groups = group_copies(signatures(photos + [CHANGES[change](p) for p in photos]))
    assert groups[:20].tolist() == groups[20:].tolist()
    assert len(set(groups)) == 20


def test_repeated_copies_of_several_versions_form_one_group(photos):
    assert merged([change(photos[0]) for change in CHANGES.values()] * 4) == [4 * len(CHANGES)]


def test_copies_are_found_among_thousands_and_the_same_way_each_time(photos):
    others = [fractal(seed, 16, 16) for seed in range(100, 2100)]
    stack = signatures(photos + others + [CHANGES["several"](p) for p in photos])
    groups = group_copies(stack)
    assert groups[:20].tolist() == groups[-20:].tolist()
    assert len(set(groups)) == 2020
    np.testing.assert_array_equal(group_copies(stack), groups)


def test_identical_pictures_form_one_group_with_about_one_comparison_each(photos, monkeypatch):
    compared, compare = [], copies._are_copies
    monkeypatch.setattr(copies, "_are_copies", lambda *x: compared.append(len(x[0])) or compare(*x))
    assert len(set(group_copies(np.tile(signature(photos[0]), (2500, 1))))) == 1
    assert sum(compared) < 3000


def test_similar_clothes_stay_apart():
    with np.load(Path(copies.__file__).parent / "fashion_mini/images.npz") as arrays:
        trousers_and_shirts = arrays["train_images"][np.isin(arrays["train_labels"], (1, 6))]
    assert sum(merged(map(picture, trousers_and_shirts))) <= 6


@pytest.mark.parametrize("side", [8, 32, 200])
def test_one_colour_with_independent_noise_stays_apart(side):
    random = np.random.RandomState(0)
    assert not merged(picture(random.normal((200, 60, 60), 20, (side, side, 3))) for _ in range(30))


def test_the_same_stripes_with_independent_noise_stay_apart():
    random, stripes = np.random.RandomState(0), 128 + 80 * np.sin(np.arange(32))
    assert not merged(picture(random.normal(stripes, 10, (32, 32))) for _ in range(40))


@pytest.mark.parametrize("textured", [False, True])
def test_different_objects_on_one_background_stay_apart(photos, textured):
    background = photos[0] if textured else Image.new("RGB", (256, 192), "white")
    scenes = [background.copy() for _ in photos]
    for scene, photo in zip(scenes, photos, strict=True):
        scene.paste(ImageEnhance.Contrast(photo.reduce(5)).enhance(2), (100, 80))
    assert not merged(scenes)


def test_one_shape_in_different_colours_stays_apart():
    scenes = {colour: Image.new("RGB", (64, 64)) for colour in ("#f00", "#080", "#33f")}
    for colour, scene in scenes.items():
        ImageDraw.Draw(scene).ellipse((10, 10, 50, 50), colour)
    assert not merged(scenes.values())


def test_pages_of_different_text_stay_apart():
    random = np.random.RandomState(0)
    pages = [Image.new("RGB", (200, 200), "white") for _ in range(8)]
    for page in pages:
        lines = ("".join(line) for line in random.choice(list("etaoinshr  "), (12, 36)))
        ImageDraw.Draw(page).text((15, 15), "\n".join(lines), "black")
    assert not merged(pages)


def test_featureless_pictures_are_never_merged():
    gradient = Image.linear_gradient("L").convert("RGB")
    assert not merged([Image.new("RGB", (50, 50)), Image.new("RGB", (1, 1), "red"), gradient] * 3)


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (28, 28), (1200, 800)])
def test_signatures_have_one_shape_for_any_picture(size):
    result = signature(Image.new("RGB", size, "teal"))
    assert (result.shape, result.dtype) == ((1056,), np.uint8)


def test_no_pictures_and_one_picture_are_accepted(photos):
    assert group_copies(np.array([], np.uint8)).tolist() == []
    assert group_copies(signatures(photos[:1])).tolist() == [0]
