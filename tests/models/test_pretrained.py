"""These fetch timm's weights from the Hugging Face hub."""

import json
import shutil
from importlib import resources

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

from mdajax import UserError, default_config, load_config
from mdajax.runs.build import build_experiment
from mdajax.training.state import initial_state
from tests.support import ROOT, pretrained_variables, write_photos

pytestmark = pytest.mark.slow

#: The first 40 logits that timm 1.0 gave for `pattern`, by weights and side.
TIMM_LOGITS = json.loads((ROOT / "tests/fixtures/timm_logits.json").read_text())


def pattern(side):
    y, x, channel = np.mgrid[:side, :side, :3]
    return np.float32(0.5 + 0.5 * np.sin(x * y / 900 + x / 7 + 2 * channel))[None]


@pytest.fixture(scope="module")
def thousand_classes(tmp_path_factory):
    labels = resources.files("tensorflow_datasets") / "datasets/imagenet2012/labels.txt"
    counts = {name: 1 + (i < 2) for i, name in enumerate(labels.read_text().split())}
    return write_photos(tmp_path_factory.mktemp("classes"), counts, size=(8, 8))


def test_a_thousand_classes_of_ones_own_get_a_new_classifier(thousand_classes, tmp_path):
    photos = shutil.copytree(thousand_classes, tmp_path / "photos")
    (photos / "n01440764").rename(photos / "mine")
    config = load_config("folder")
    config.data.dir = str(photos)
    assert "classifier" not in build_experiment(config).recipe.pretrained["params"]


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_every_head_starts_with_timms_logits(name, thousand_classes):
    config = default_config()
    config.data.name, config.data.dir = "folder", str(thousand_classes)
    config.model.name, config.model.pretrained = name, f"timm/{name}.a1_in1k"
    config.augmentations = "none,none"
    recipe = build_experiment(config).recipe
    variables = initial_state(recipe, 0, (8, 8)).variables
    for side, expected in TIMM_LOGITS[name].items():
        logits = jax.jit(recipe.model.apply)(variables, pattern(int(side)))
        np.testing.assert_allclose(logits[:, 0, :40], [expected] * 2, atol=1e-3, rtol=0)


def test_a_local_file_gives_the_same_and_other_classes_get_a_new_classifier():
    path = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    local, named = (pretrained_variables(source, "resnet18", 5) for source in (path, "resnet18"))
    jax.tree.map(np.testing.assert_array_equal, local, named)
    assert "classifier" not in local["params"]


def test_wrong_weights_are_refused_with_the_cause(tmp_path):
    path = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    deeper = safetensors.numpy.load_file(path) | {"layer1.2.conv1.weight": np.zeros(1)}
    safetensors.numpy.save_file(deeper, tmp_path / "deeper")
    (tmp_path / "pickled.pth").write_bytes(b"\x80\x02}q\x00.")
    for source, architecture, message in [
        (path, "resnet50", "resnet50.a1_in1k"),
        (tmp_path / "deeper", "resnet18", "layer1.2.conv1"),
        (tmp_path / "pickled.pth", "resnet18", "must be a safetensors file"),
        ("missing.safetensors", "resnet18", "neither a file"),
    ]:
        with pytest.raises(UserError, match=message):
            pretrained_variables(str(source), architecture, 5)
