"""Against timm's recorded outputs. The slow tests fetch its weights from the Hugging Face hub."""

import dataclasses
import json
import shutil
from importlib import resources

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

from mdajax import UserError, default_config, load_config
from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.inference.pretrained import load_pretrained
from mdajax.models.networks import with_features
from mdajax.runs.build import build_experiment
from mdajax.runs.features import known_classifier, with_classifier
from mdajax.training.probe import Linear
from mdajax.training.state import initial_state
from tests.fixtures.made_up import pattern
from tests.support import ROOT, TIMM, write_checkpoint, write_photos

#: The first 40 logits that timm 1.0 gave for `pattern`, by weights and side.
TIMM_LOGITS = json.loads((ROOT / "tests/fixtures/timm_logits.json").read_text())


@pytest.fixture(scope="module")
def thousand_classes(tmp_path_factory):
    labels = resources.files("tensorflow_datasets") / "datasets/imagenet2012/labels.txt"
    counts = {name: 1 + (i < 2) for i, name in enumerate(labels.read_text().split())}
    return write_photos(tmp_path_factory.mktemp("classes"), counts, size=(8, 8))


@pytest.mark.slow
def test_a_thousand_classes_of_ones_own_get_a_new_classifier(thousand_classes, tmp_path):
    photos = shutil.copytree(thousand_classes, tmp_path / "photos")
    (photos / "n01440764").rename(photos / "mine")
    config = load_config("folder")
    config.data.dir, config.model.name = str(photos), "resnet18"
    assert "classifier" not in build_experiment(config).recipe.pretrained["params"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_every_head_starts_with_timms_logits(name, thousand_classes):
    config = default_config()
    config.data.name, config.data.dir = "folder", str(thousand_classes)
    config.model.name, config.model.pretrained = name, f"timm/{name}.a1_in1k"
    config.augmentations = "none,none"
    recipe = build_experiment(config).recipe
    variables = initial_state(recipe, 0, (8, 8)).variables
    for side, expected in TIMM_LOGITS[name].items():
        logits = jax.jit(recipe.model.apply)(variables, pattern(int(side), int(side)))
        np.testing.assert_allclose(logits[:, 0, :40], [expected] * 2, atol=1e-3, rtol=0)


def assert_as_timm(model, records):
    blank = Linear(np.zeros((2 * model.options.get("width", 0), 1), "f4"), np.zeros(1, "f4"))
    linear = known_classifier(model.variables) or blank
    network = dataclasses.replace(model, class_names=("",) * len(linear.bias)).network
    run = jax.jit(lambda *given: with_fast_convolutions(lambda: with_features(network, *given)))
    for record in records:
        logits, features = run(with_classifier(model.variables, linear), pattern(*record["size"]))
        for name, ours in ("features", features[0, 0]), ("logits", logits[0]):
            theirs = record.get(name, [])
            np.testing.assert_allclose(ours[: len(theirs)], theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", TIMM["made_up"])
def test_made_up_weights_give_what_timm_gave(name, tmp_path):
    model = load_pretrained(str(write_checkpoint(tmp_path, name)))
    assert_as_timm(model, TIMM["made_up"][name]["outputs"])


@pytest.mark.slow
@pytest.mark.parametrize("name", TIMM["real"])
def test_published_weights_give_what_timm_gave(name):
    model = load_pretrained(architecture := name.partition(".")[0])
    assert (model.architecture, model.framing.size) == (architecture, (224, 224))
    assert "nc" not in model.licence
    assert_as_timm(model, TIMM["real"][name])


def test_wrong_weights_are_refused_with_the_cause(tmp_path, monkeypatch):
    weights = safetensors.numpy.load_file(write_checkpoint(tmp_path / "a") / "model.safetensors")
    safetensors.numpy.save_file(weights | {"norm_pre.bias": np.zeros(16)}, tmp_path / "clip")
    safetensors.numpy.save_file({"encoder.bias": np.zeros(1)}, tmp_path / "other")
    (tmp_path / "pickled.pth").write_bytes(b"\x80\x02}q\x00.")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: 1 / 0)
    monkeypatch.chdir(tmp_path)
    for source, message in [
        ("clip", "differs in norm_pre"),
        ("other", "layers' names"),
        ("pickled.pth", "must be a safetensors file"),
        ("missing.safetensors", "neither a file"),
        ("a/model", "neither a file"),
        ("vit_large_patch8_384", "to work offline"),
    ]:
        with pytest.raises(UserError, match=message):
            load_pretrained(source)
