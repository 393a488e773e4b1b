import json
import sys

import jax
import numpy as np
import pytest

from mdajax import UserError, export_model
from mdajax.inference import export
from mdajax.inference.pretrained import load_pretrained
from tests.support import need_nnx, random_model, write_checkpoint

NAMES = "café", 'say "hi"', "猫"
OTHERS = "resnet32 densenet40 resnext29_2x32d preact_resnet18 resnet18 resnet50 resnet_rs50"
every_backbone = pytest.mark.parametrize(
    "name", ["wrn10_1", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS.split())]
)


def assert_same_logits(run, model):
    images = np.random.RandomState(1).rand(5, *model.framing.size, 3).astype(np.float32)
    expected = np.asarray(model(images))
    assert expected.std(0).min() > 1e-4
    for count in 1, 5:
        np.testing.assert_allclose(run(images[:count]), expected[:count], rtol=1e-4, atol=1e-4)


@every_backbone
def test_onnxruntime_gives_the_logits_at_any_batch_size(name, tmp_path):
    need_nnx()
    import onnx
    import onnxruntime

    export_model(model := random_model(name, NAMES), tmp_path / "m.onnx", "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_same_logits(lambda images: session.run(["logits"], {"images": images})[0], model)
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["class_names"] == list(NAMES)
    assert (metadata["preprocessing"]["mean"], metadata["preprocessing"]["std"]) == (
        [0] * 3,
        [1] * 3,
    )
    assert onnx.load(tmp_path / "m.onnx").ir_version == 8  # The first that has opset 18.
    assert export._is_export((tmp_path / "m.onnx").read_bytes())


@every_backbone
def test_reloaded_stablehlo_gives_the_logits_at_any_batch_size(name, tmp_path):
    export_model(model := random_model(name, NAMES), tmp_path / "m", "stablehlo")
    reloaded = jax.export.deserialize(bytearray((tmp_path / "m").read_bytes()))
    assert_same_logits(reloaded.call, model)
    assert json.loads(reloaded.fun_name)["class_names"] == list(NAMES)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["vit_small_patch14_reg4_dinov2", "convnext_tiny", "convnextv2_atto"]
)
@pytest.mark.parametrize("file_format", ["onnx", "stablehlo"])
def test_calibrated_transformers_and_convnexts_export(name, file_format, tmp_path):
    need_nnx()
    start = load_pretrained(str(write_checkpoint(tmp_path, name)))
    model = random_model(start.architecture, size=(45, 72), options=start.options, temperature=0.5)
    assert export_model(model, tmp_path / "m", file_format) < 1e-4


def test_a_form_that_computes_something_else_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_logits", lambda model: lambda images: images.mean((1, 2)))
    with pytest.raises(UserError, match="not written"):
        export_model(random_model("wrn10_1"), tmp_path / "m", "stablehlo")
    assert not list(tmp_path.iterdir())


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    with pytest.raises(UserError, match=r"\.\[onnx\]"):
        export_model(random_model("wrn10_1"), tmp_path / "m.onnx", "onnx")


def test_an_export_replaces_only_another_export(tmp_path):
    model, path = random_model("wrn10_1"), tmp_path / "m"
    path.write_text(json.dumps(model.description))
    with pytest.raises(UserError, match="--force"):
        export_model(model, path, "stablehlo")
    export_model(model, path, "stablehlo", force=True)
    export_model(model, path, "stablehlo")
