import dataclasses

import jax
import numpy as np
import pytest

import mdajax
from mdajax.backbones import find_backbone
from mdajax.config.fields import changed
from mdajax.data.order import Order
from mdajax.models.fastnet import Whitening, whitening_variables
from mdajax.models.layers import Conv, Mode
from mdajax.runs.build import build_experiment
from mdajax.training import optimizers
from tests.support import landscape, random_model

KEY = jax.random.key(0)
PHOTOS = np.float32([np.asarray(landscape(seed, (16, 12))) for seed in range(40)]) / 64 - 2


@pytest.mark.parametrize(("images", "rank"), [(PHOTOS, 12), (PHOTOS[..., [0, 0, 0]], 4)])
def test_the_stem_whitens_colour_and_grey_patches(images, rank):
    stats = whitening_variables(images)["batch_stats"]["stem"]
    y = Whitening().apply({"params": {"bias": np.zeros(24)}, "batch_stats": stats}, images, Mode())
    coordinates = np.reshape(y[..., :12] - y[..., 12:], (-1, 12))
    expected = np.diag(np.arange(12) >= 12 - rank)
    np.testing.assert_allclose(coordinates.T @ coordinates / len(coordinates), expected, atol=0.02)


def test_a_convolution_starts_by_passing_its_input_through():
    y, _ = Conv(5, identity=True).init_with_output(KEY, PHOTOS, Mode())
    np.testing.assert_allclose(y[..., :3], PHOTOS, atol=1e-6)
    assert y[..., 3:].std() > 0.1


def test_muon_takes_the_kernels_and_leaves_the_rest_to_adamw():
    kernel = np.random.RandomState(0).randn(3, 3, 4, 8).astype(np.float32)
    params = {"kernel": kernel * 8**0.5 / np.linalg.norm(kernel), "matrix": np.ones((2, 2), "f4")}
    gradients = {"kernel": kernel[::-1] * np.linspace(1, 9, 8), "matrix": 5 * params["matrix"]}
    muon = optimizers.muon(optimizers.linear(0.12, 10, 0), 0.6, 0, None, iterations=5)
    updates, _ = muon.update(gradients, muon.init(params), params)
    sizes = np.linalg.svd(updates["kernel"].reshape(-1, 8) / 0.12, compute_uv=False)
    assert 0.6 < sizes.min() < sizes.max() < 1.3
    np.testing.assert_allclose(updates["matrix"], -0.01, rtol=1e-4)


def test_the_linear_schedule_rises_and_falls_evenly():
    rates = [optimizers.linear(4, 6, 1 / 3)(step) for step in range(6)]
    np.testing.assert_allclose(rates, [0, 2, 4, 3, 2, 1], atol=1e-6)


def test_every_image_changes_side_in_every_epoch():
    order, sides = Order(np.zeros(24), 8, 0, (0, 0)), np.zeros((3, 24, 2), bool)
    for step in range(9):
        sides[step // 3, order.view_rows(step)[:, 0]] = order.view_flips(step)
    assert np.all(sides[1:] != sides[:-1])
    assert np.all(sides[..., 0] != sides[..., 1])
    assert 4 < sides[0, :, 0].sum() < 20


@pytest.mark.parametrize("tta", ["flip", "shifts"])
def test_test_time_augmentation_is_the_weighted_mean_over_its_views(tta):
    model, images = random_model("fastnet8_8", size=(12, 16)), PHOTOS[:3] / 4 + 0.5
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    shifted = [images, padded[:, :-2, :-2], padded[:, 2:, 2:]] if tta == "shifts" else []
    expected = np.mean([model(x) for v in [images, *shifted] for x in (v, v[:, :, ::-1])], 0)
    np.testing.assert_allclose(dataclasses.replace(model, tta=tta)(images), expected, atol=1e-5)


@pytest.mark.parametrize(("epochs", "padding"), [(0.5, 0), (13, 2), (100, 4)])
def test_shifts_grow_with_the_epochs(epochs, padding):
    config = changed(mdajax.load_config("fast"), {"data.name": "fashion_mini", "epochs": epochs})
    assert build_experiment(config).config.crop.padding == padding


@pytest.mark.slow
def test_the_recipe_learns_grey_images_with_two_heads_and_names_its_tta(tmp_path, capsys):
    fields = {"data.name": "fashion_mini", "epochs": 4, "augmentations": "none,cutmix"}
    config = changed(mdajax.load_config("fast"), fields | {"data.tta": "shifts"})
    result = mdajax.train_and_evaluate(config, tmp_path)
    assert result["accuracy"] > 0.8
    assert "with test-time augmentation (shifts)" in capsys.readouterr().out
    model, test = mdajax.load_model(tmp_path), mdajax.load_dataset("fashion_mini").splits["test"]
    accuracy = np.mean(model(test.images / 255).argmax(1) == test.labels)
    assert accuracy == pytest.approx(result["accuracy"], abs=1e-3)
    for file_format in "stablehlo", "onnx":
        assert mdajax.export_model(model, tmp_path / file_format, file_format) < 1e-3


def test_a_full_stem_keeps_the_size_and_whitens_the_same_patches():
    images = np.random.RandomState(0).rand(1, 6, 8, 3).astype(np.float32)
    halving, full = (find_backbone(f"fastnet8_8{end}").stages(2)[0]() for end in ("", "_full"))
    halved, variables = halving.init_with_output(jax.random.key(0), images, Mode())
    kept = full.apply(variables, images, Mode())
    assert kept.shape == (1, 5, 7, 24)
    np.testing.assert_array_equal(kept[:, ::2, ::2], halved)
