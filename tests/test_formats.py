"""What earlier releases wrote still opens. Never regenerate these fixtures; add new ones."""

import json
import shutil

import numpy as np
import pytest

from mdajax import load_config, load_model, train_and_evaluate
from mdajax.data.sources import load_dataset
from mdajax.runs import format1
from mdajax.runs.build import build_experiment
from tests.support import ROOT

VERSION_1 = ROOT / "tests/fixtures/version1"


def test_a_version_1_model_predicts_what_it_did():
    images = load_dataset("fashion_mini").splits["test"].images[:2] / 255
    expected = json.loads((VERSION_1 / "logits.json").read_text())
    np.testing.assert_allclose(load_model(VERSION_1 / "model")(images), expected, atol=1e-4)


def test_a_version_1_checkpoint_is_taken_up_and_exports_the_same_model(tmp_path, capsys):
    folder = shutil.copytree(VERSION_1, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    config = load_config("quickstart")
    config.steps, config.model.shared_blocks = 40, 3
    result = train_and_evaluate(config, folder)
    assert "Resuming from step 40" in capsys.readouterr().out
    weights = "model/weights.safetensors"
    assert (folder / weights).read_bytes() == (VERSION_1 / weights).read_bytes()
    assert result["beta"] == pytest.approx(json.loads((VERSION_1 / "beta.json").read_text()))


def test_a_photo_run_of_format_1_keeps_its_split_and_its_order(tmp_path):
    """Release 0.3.0 wrote this fingerprint, having held out no dog."""
    for i in range(25):
        (folder := tmp_path / ("cat" if i < 21 else "dog")).mkdir(exist_ok=True)
        (folder / f"{i}.pgm").write_bytes(b"P5 2 2 255 " + bytes([i] * 4))
    config = load_config("quickstart")
    config.data.name, config.data.dir, config.data.validation_share = "folder", str(tmp_path), 0.1
    experiment = build_experiment(config, format_version=1)
    assert (experiment.dataset.fingerprint, experiment.order.balance) == ("4e32ccb17081804a", False)


def test_a_shipped_recipe_goes_on_as_it_began():
    config = load_config("folder")
    config.data.image_size = 96
    saved = {"model": {"name": "resnet18"}, "data": {"image_size": 96}}
    begun = format1.as_begun(config, saved)
    assert (begun.model.name, begun.probe.enabled, begun.data.image_size) == ("resnet18", False, 96)
