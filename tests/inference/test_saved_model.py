import dataclasses
import json

import chex
import jax
import numpy as np
import pytest

from mdajax import UserError, load_model
from mdajax.data.crops import CropSpec
from mdajax.inference.model_files import save_model
from mdajax.inference.saved_model import SavedModel
from mdajax.models.networks import Normalization


@pytest.fixture
def model(tmp_path):
    normalization = Normalization((0.1, 0.2, 0.3), (1.0, 2.0, 3.0))
    empty = SavedModel(
        "wrn10_1", ("chat", "犬", '"a,b"'), CropSpec((8, 12), 0.875), normalization, {}
    )
    shapes = jax.eval_shape(empty.network.init, jax.random.key(0), np.zeros((1, 8, 12, 3)))
    random = np.random.RandomState(0)
    transposed = jax.tree.map(lambda x: random.rand(*x.shape[::-1]).astype(np.float32).T, shapes)
    model = dataclasses.replace(empty, variables=transposed)
    save_model(model, tmp_path)
    return model


def edit(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_model_comes_back_whole(model, tmp_path):
    loaded = load_model(tmp_path)
    chex.assert_trees_all_equal(loaded.variables, model.variables)
    assert dataclasses.replace(loaded, variables={}) == dataclasses.replace(model, variables={})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.json").unlink(), "has no model.json"),
        (lambda folder: (folder / "weights.safetensors").write_bytes(b"123"), "damaged"),
        (lambda folder: edit(folder, class_names=["a"]), "do not fit"),
        (lambda folder: edit(folder, format_version=99), "newer mdajax"),
    ],
)
def test_a_bad_folder_is_explained(model, tmp_path, damage, message):
    damage(tmp_path)
    with pytest.raises(UserError, match=message):
        load_model(tmp_path)
