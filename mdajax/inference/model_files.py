"""A saved model's folder: safetensors weights and a JSON description."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from mdajax.backbones import Stages, find_backbone
from mdajax.data.crops import CropSpec
from mdajax.errors import UserError, damaged_file
from mdajax.files import write_atomically, write_json
from mdajax.inference.familiarity import Familiarity
from mdajax.inference.saved_model import FORMAT_VERSION, SavedModel
from mdajax.models.networks import Normalization
from mdajax.outputs import MODEL_FILE, MODEL_FOLDER, PROTOTYPES_FILE, TRAINED_ON_FILE, WEIGHTS_FILE

_FORMAT_1_RANGES = {"integer": (0, 65535), "float": (0, 255)}


def save_model(model: SavedModel, directory: Path) -> None:
    """Writes the folder that `read_model` reads."""
    directory.mkdir(exist_ok=True)
    # safetensors takes the bytes as they lie in memory, so a transposed array must be copied.
    arrays = jax.tree.map(np.ascontiguousarray, flatten_dict(model.variables, sep="/"))
    write_atomically(directory / WEIGHTS_FILE, safetensors.numpy.save(arrays))
    if model.trained_on:
        write_atomically(directory / TRAINED_ON_FILE, model.trained_on)
    if model.familiarity:
        prototypes = {"prototypes": np.ascontiguousarray(model.familiarity.prototypes)}
        write_atomically(directory / PROTOTYPES_FILE, safetensors.numpy.save(prototypes))
    write_json(directory / MODEL_FILE, model.description)


def is_whole(directory: Path) -> bool:
    """Whether a model's files are there, and not cut off."""
    try:
        _familiarity(directory, json.loads((directory / MODEL_FILE).read_bytes()))
        with safetensors.safe_open(directory / WEIGHTS_FILE, "numpy"):
            return True
    except (OSError, ValueError, safetensors.SafetensorError):
        return False


def read_model(directory: Path, backbone: Stages | None = None) -> SavedModel:
    """The model in a folder that `save_model` wrote."""
    if (directory / MODEL_FOLDER / MODEL_FILE).is_file():  # The run's folder will do too.
        directory /= MODEL_FOLDER
    for name in MODEL_FILE, WEIGHTS_FILE:
        if not (directory / name).is_file():
            raise UserError(
                f"{directory} has no {name}. Pass the model folder of a finished run; repeating"
                " its training command finishes one that was stopped."
            )
    try:
        return _read(directory, backbone)
    except UserError:
        raise
    except (
        ValueError,
        KeyError,
        TypeError,
        FileNotFoundError,
        safetensors.SafetensorError,
    ) as error:
        raise damaged_file(directory, error) from error


def _read(directory: Path, backbone: Stages | None) -> SavedModel:
    description = json.loads((directory / MODEL_FILE).read_bytes())
    if description["format_version"] > FORMAT_VERSION:
        raise UserError(f"{directory} was written by a newer mdajax. Upgrade to open it.")
    preprocessing, trained_on = description["preprocessing"], directory / TRAINED_ON_FILE
    ranges = preprocessing.get("value_ranges", _FORMAT_1_RANGES)
    size = tuple(preprocessing["image_size"])
    options = {k: _as_tuples(v) for k, v in description.get("options", {}).items()}
    model = SavedModel(
        architecture=description["architecture"],
        class_names=tuple(description["class_names"]),
        framing=CropSpec(
            size, preprocessing["crop_share"], whole=preprocessing.get("whole", False)
        ),
        normalization=Normalization(tuple(preprocessing["mean"]), tuple(preprocessing["std"])),
        variables=unflatten_dict(safetensors.numpy.load_file(directory / WEIGHTS_FILE), sep="/"),
        backbone=backbone or _known_backbone(description["architecture"], options),
        options=options,
        familiarity=_familiarity(directory, description),
        **{
            k: description[k]
            for k in ("tta", "temperature", "is_tuned", "licence")
            if k in description
        },
        value_ranges={kind: (black, white) for kind, (black, white) in ranges.items()},
        trained_on=trained_on.read_bytes() if trained_on.exists() else b"",
    )
    images = jax.ShapeDtypeStruct((1, *model.framing.size, 3), jnp.float32)
    expected = jax.eval_shape(model.network.init, jax.random.key(0), images)
    if jax.tree.map(np.shape, expected) != jax.tree.map(np.shape, model.variables):
        if backbone:
            raise UserError(f"The weights in {directory} do not fit the backbone that was given.")
        raise ValueError(f"the weights do not fit {MODEL_FILE}")
    return model


def _familiarity(directory: Path, description: Mapping[str, Any]) -> Familiarity | None:
    if (limit := description.get("unfamiliar_beyond")) is None:
        return None
    return Familiarity(
        safetensors.numpy.load_file(directory / PROTOTYPES_FILE)["prototypes"], limit
    )


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _known_backbone(name: str, options: Mapping[str, Any]) -> Stages:
    try:
        return find_backbone(name, options).stages
    except UserError:
        raise UserError(
            f"The model's backbone, {name!r}, is not one of mdajax's. Pass it in: from Python as"
            " load_model(folder, backbone), or to a command as --config=THE_FILE_THAT_REGISTERS_IT."
        ) from None
