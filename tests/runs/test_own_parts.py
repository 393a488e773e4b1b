"""A user's own augmentation, backbone and arrays, as in examples/own_parts.py."""

import gzip
import runpy
from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest

import mdajax
from mdajax import UserError, notebook
from mdajax.backbones import BACKBONES
from mdajax.cli.commands import main
from mdajax.runs.build import build_augmentation, build_experiment
from mdajax.runs.placement import placed_recipe
from mdajax.shards import Shards
from tests.support import DEVICES, ROOT, need_nnx

EXAMPLE = ROOT / "examples/own_parts.py"
PARTS = runpy.run_path(str(EXAMPLE))
ZEROS = nn.initializers.zeros
IMAGES, LABELS = PARTS["stripes"](128, 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    config = mdajax.load_config(EXAMPLE)
    config.profile = True
    return folder, mdajax.train_and_evaluate(config, folder)


def test_a_profile_holds_the_steps_operations(run):
    (trace,) = (run[0] / "profile").rglob("*.trace.json.gz")
    assert b"convolution" in gzip.decompress(trace.read_bytes())


def test_the_example_learns_and_reports_the_average_and_the_ensemble(run):
    _, result = run
    assert result["head_names"] == ["noise", "mixup"]
    assert (
        min(result["accuracy"], result["ensemble_accuracy"], *result["unaveraged_accuracies"]) > 0.9
    )


def test_its_model_opens_and_exports_only_when_given_the_backbone(run, monkeypatch, tmp_path):
    folder, result = run
    monkeypatch.delitem(BACKBONES._parts, "small_net")
    with pytest.raises(UserError, match=r"'small_net'.*Pass it in"):
        mdajax.load_model(folder / "model")
    with pytest.raises(UserError, match="do not fit the backbone"):
        mdajax.load_model(folder / "model", lambda count: PARTS["small_net"](count)[1:])
    model = mdajax.load_model(folder / "model", PARTS["small_net"])
    logits = model(np.round(255 * IMAGES)[..., None].repeat(3, -1) / 255)
    assert np.mean(logits.argmax(1) == LABELS) == result["accuracy"]
    flags = ["export", f"--model={folder}", "--format=stablehlo", f"--output={tmp_path / 'net'}"]
    assert (main(flags), main([*flags, f"--config={EXAMPLE}"])) == (2, 0)
    need_nnx()
    assert mdajax.export_model(model, tmp_path / "net.onnx", "onnx") < 1e-4


def test_changed_code_is_a_different_experiment(run):
    def default_folder():
        return notebook.workdir_for(config)

    (folder, result), config = run, mdajax.load_config(EXAMPLE)
    assert mdajax.train_and_evaluate(config, folder) == result
    before = default_folder()
    mdajax.register_augmentation("noise", partial(PARTS["add_noise"], strength=0.2))
    assert default_folder() != before
    with pytest.raises(UserError, match=r"noise\.strength is 0\.1, not 0\.2"):
        mdajax.train_and_evaluate(config, folder)
    mdajax.register_augmentation("noise", lambda key, images, labels: (1 - images, labels))
    with pytest.raises(UserError, match="noise has other code"):
        mdajax.train_and_evaluate(config, folder)


@pytest.mark.slow
def test_flaxs_own_layers_and_grey_floats_train_too(tmp_path):
    class Stem(nn.Module):
        @nn.compact
        def __call__(self, x, mode):
            x = nn.BatchNorm(not mode.training, momentum=0.9)(nn.Conv(8, (3, 3))(x))
            return nn.Dropout(0.1, deterministic=not mode.training)(nn.relu(x))

    config = mdajax.load_config(EXAMPLE)
    mdajax.register_backbone("small_net", lambda n: (Stem, partial(mdajax.layers.Classifier, n)))
    mdajax.register_data("stripes", train=(IMAGES, LABELS[:, None]))
    config.augmentations, config.steps = "none,noise", 60
    result = mdajax.train_and_evaluate(config, tmp_path)
    assert (result["split"], result["accuracy"] > 0.9) == ("validation", True)


@pytest.mark.parametrize(
    ("layer", "batch_size", "is_split"),
    [
        (lambda x, mode: mdajax.layers.BatchNorm()(x, mode), 7, True),
        (lambda x, mode: nn.BatchNorm(not mode.training, axis_name=mode.pooled_axes)(x), 8, True),
        (lambda x, mode: nn.BatchNorm(not mode.training, axis_name=mode.pooled_axes)(x), 7, False),
        (lambda x, mode: x + nn.BatchNorm(not mode.training, scale_init=ZEROS)(x), 8, False),
        (lambda x, mode: nn.Dropout(1e-6, deterministic=not mode.training)(x), 8, False),
        (lambda x, mode: x - x.mean(0), 8, False),
    ],
    ids=["ours", "named_axes", "padded", "plain", "dropout", "by_hand"],
)
def test_a_backbone_is_split_among_devices_only_if_that_changes_nothing(
    layer, batch_size, is_split
):
    class Stem(nn.Module):
        @nn.compact
        def __call__(self, x, mode):
            return nn.relu(layer(x, mode))

    config = mdajax.load_config(EXAMPLE)
    mdajax.register_backbone("small_net", lambda n: (Stem, partial(mdajax.layers.Classifier, n)))
    config.batch_size = batch_size
    assert placed_recipe(build_experiment(config)).shards.count == (DEVICES if is_split else 1)


def test_a_part_that_gives_the_wrong_shapes_is_named_before_anything_is_written(tmp_path):
    config = mdajax.load_config(EXAMPLE)
    mdajax.register_augmentation("noise", lambda key, images, labels: images)
    with pytest.raises(UserError, match=r"noise must give.*\(images, labels\)"):
        mdajax.train_and_evaluate(config, tmp_path)
    mdajax.register_backbone("small_net", lambda count: PARTS["small_net"](count + 1))
    with pytest.raises(UserError, match=r"small_net must give.*\[32, 2\]"):
        mdajax.train_and_evaluate(config, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES - 0.5, LABELS, "standardise"),
        (IMAGES * np.nan, LABELS, "floats from 0 to 1"),
        (IMAGES[:, None], LABELS, "transpose"),
        (IMAGES, np.eye(2)[LABELS], "argmax"),
        (IMAGES, LABELS[1:], "one for each image"),
        (IMAGES, LABELS - 1, "from 0"),
    ],
)
def test_wrong_arrays_say_how_to_convert(images, labels, message):
    with pytest.raises(UserError, match=message):
        mdajax.register_data("wrong", train=(images, labels))


@pytest.mark.parametrize("name", ["resnet18", "wrn10_1", "a,b", ""])
def test_our_names_and_odd_ones_cannot_be_taken(name):
    with pytest.raises(UserError, match="name"):
        mdajax.register_backbone(name, PARTS["small_net"])


@pytest.mark.parametrize(
    ("augmentation", "message"),
    [
        (lambda key, x, y: (x + np.random.normal(size=x.shape), y), "from a JAX key"),
        (lambda key, x, y: (np.asarray(x), y), "jax.numpy"),
    ],
)
def test_an_augmentation_in_numpy_is_refused(augmentation, message, tmp_path):
    config = mdajax.load_config(EXAMPLE)
    mdajax.register_augmentation("noise", augmentation)
    with pytest.raises(UserError, match=message):
        mdajax.train_and_evaluate(config, tmp_path)


def test_a_compiled_augmentation_keeps_the_defaults_that_the_config_does_not_change():
    @jax.jit
    def brighten(key, images, labels, steps=2, *, how="add"):
        return images + steps * {"add": 0.25}[how], labels

    config = mdajax.load_config(EXAMPLE)
    mdajax.register_augmentation("noise", brighten)
    experiment = build_experiment(config)
    built = build_augmentation("noise", experiment.config, experiment.dataset, Shards())
    assert built(jax.random.key(0), 0.0, 0.0)[0] == 0.5
