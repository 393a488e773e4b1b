"""Small data, configs and processes that several test modules use."""

import dataclasses
import hashlib
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import PIL
import pytest
import safetensors.numpy
from PIL import Image

from mdajax.config.fields import from_fields
from mdajax.data.cifar import CIFAR10
from mdajax.data.crops import CropSpec
from mdajax.inference.saved_model import SavedModel
from mdajax.models.layers import Classifier, Conv
from mdajax.models.networks import MultiHead, Normalization
from mdajax.models.resnets import Stem
from tests.fixtures.made_up import made_up_weights

DEVICES = 4
#: Before version 13, Pillow rounded a blend down, so it can be this many levels below ours.
BLEND_SLACK = int(int(PIL.__version__.split(".")[0]) < 13)
ROOT = Path(__file__).parents[1]
#: What timm gave, from `fixtures/record_timm.py`.
TIMM = json.loads((ROOT / "tests/fixtures/timm.json").read_text())
NORMALIZATION = Normalization((0.4, 0.5, 0.6), (0.2, 0.25, 0.3))


def coloured_images(count, num_classes, seed, size=(32, 32)):
    """Noisy images whose colour gives their class away."""
    random = np.random.RandomState(seed)
    labels = random.randint(num_classes, size=count)
    colours = np.random.RandomState(0).randint(0, 216, (num_classes, 1, 1, 3))
    return (colours[labels] + random.randint(0, 40, (count, *size, 3))).astype(np.uint8), labels


def write_photos(folder, counts, seed=0, size=None):
    """Class folders of JPEGs, of many shapes unless `size` is given."""
    random = np.random.RandomState(seed)
    for label, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            pixels = random.randint(0, 60, (*(size or random.randint(30, 70, 2)), 3))
            pixels[..., label % 3] += 190
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{name}_{i}.JPEG")
    return folder


def landscape(seed, size=(208, 156)):
    """A picture with detail at every scale, as a photo has."""
    random = np.random.RandomState(seed)
    layers = (random.randint(0, 256, (side, side, 3), np.uint8) for side in (3, 6, 12, 24, 48))
    scaled = [Image.fromarray(layer).resize(size, Image.Resampling.BICUBIC) for layer in layers]
    return Image.fromarray(np.uint8(np.clip(2 * np.mean(scaled, 0) - 128, 0, 255)))


def write_cifar(parent, cifar=CIFAR10, per_file=20, test_count=103):
    folder = parent / cifar.binary.folder
    folder.mkdir(parents=True)
    counts = dict.fromkeys(cifar.binary.train, per_file) | {cifar.binary.test: test_count}
    for seed, (name, count) in enumerate(counts.items()):
        images, labels = coloured_images(count, cifar.num_classes, seed)
        label_bytes = [labels // 5, labels][-cifar.label_bytes :]
        planes = images.transpose(0, 3, 1, 2).reshape(count, -1)
        np.column_stack([*label_bytes, planes]).astype(np.uint8).tofile(folder / name)
    names = "".join(f"class {i}\n" for i in range(cifar.num_classes))
    (folder / cifar.binary.names).write_text(names + "\n")
    return folder


def small_fields(cifar_dir, overrides=()):
    return {
        "data.name": "cifar10",
        "data.dir": str(cifar_dir),
        "model.name": "wrn10_1",
        "model.shared_blocks": 2,
        "batch_size": 8,
        "steps": 30,
        "precision": "float32",  # So that a test means the same on every CPU.
        "optimizer.learning_rate": 0.01,
        "log_every_steps": 5,
        **dict(overrides),
    }


def small_config(cifar_dir, overrides=()):
    return from_fields(small_fields(cifar_dir, overrides))


def small_flags(cifar_dir, overrides=()):
    fields = small_fields(cifar_dir, overrides)
    return ["--config=cifar", *(f"--config.{name}={value}" for name, value in fields.items())]


def tiny_model(num_heads, num_classes=4, shared_blocks=0, **options):
    stages = partial(Stem, 4), partial(Conv, 6, stride=2), partial(Classifier, num_classes, True)
    normalization = Normalization((0.5,) * 3, (0.25,) * 3)
    return MultiHead(stages, normalization, num_heads, shared_blocks, **options)


def start_python(*arguments, devices=2, shell="", **options):
    """`shell` is a line of bash that sets the process up."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(
        ["bash", "-c", f'{shell}\nexec "$@"', "-", sys.executable, *map(str, arguments)],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def run_python(*arguments, **options):
    process = start_python(*arguments, **options)
    output, errors = process.communicate(timeout=600)
    return subprocess.CompletedProcess(arguments, process.returncode, output, errors)


def folder_state(folder):
    """Every file's content and modification time."""
    return {
        path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }


def random_model(architecture, class_names=("a", "b", "c"), size=(34, 38), **options):
    """A saved model whose BatchNorm layers all do something."""
    model = SavedModel(
        architecture, class_names, CropSpec(size, 0.875), NORMALIZATION, {}, **options
    )
    shapes = jax.eval_shape(model.network.init, jax.random.key(0), np.zeros((1, *size, 3), "f4"))
    random = np.random.default_rng(0)

    def draw(path, leaf):
        values = random.random(leaf.shape, np.float32) - 0.5
        spread = np.float32(3 / np.sqrt(np.prod(leaf.shape[:-1])) if leaf.ndim > 1 else 0.2)
        return values * spread + (path[-1].key in ("scale", "var"))

    return dataclasses.replace(model, variables=jax.tree.map_with_path(draw, shapes))


def write_checkpoint(folder, name="vit_small_patch14_dinov2", **about):
    """Tiny made-up weights in the layout of timm's model of this name."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = made_up_weights(TIMM["made_up"][name]["shapes"])
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    inputs = {"input_size": [3, 56, 56] if "patch14" in name else [3, 64, 64], **about}
    description = {"model_args": {"num_heads": 2}, "pretrained_cfg": inputs}
    (folder / "config.json").write_text(json.dumps(description))
    return folder


def need_nnx():
    """Flax's NNX, which ONNX export needs too, may lag behind the newest JAX."""
    pytest.importorskip("flax.nnx", exc_type=ImportError)
