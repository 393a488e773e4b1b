"""The saved model: one plain network as safetensors weights and a JSON description."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import ArrayLike

from mdajax.checks import check_images
from mdajax.data.pictures import Framing
from mdajax.errors import UserError, damaged_file
from mdajax.files import write_atomically, write_json
from mdajax.inference.prediction import Paths, Prediction, find_files, predict_files
from mdajax.models.backbones import Backbone, find_backbone
from mdajax.models.networks import Network, Normalization, Variables

FORMAT_VERSION = 1

_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A trained classifier. Calling it turns [B, H, W, 3] images in [0, 1] into [B, C] logits."""

    architecture: str
    class_names: tuple[str, ...]
    framing: Framing
    normalization: Normalization
    variables: Variables = dataclasses.field(repr=False)
    backbone: Backbone | None = dataclasses.field(default=None, repr=False, compare=False)

    def __call__(self, images: ArrayLike) -> jax.Array:
        images = jnp.asarray(images)
        check_images(images)
        return self._apply(images)

    def predict(self, paths: Paths, *, top_k: int = 1) -> list[Prediction]:
        """Classifies image files, and the images below any folders, as validation would.

        A file that cannot be read does not stop the rest: its prediction has an `error`.
        """
        return list(self.stream_predictions(find_files(paths), top_k=top_k))

    def stream_predictions(self, files: Sequence[str], *, top_k: int = 1) -> Iterator[Prediction]:
        """The predictions for `files`, each as soon as it is made."""
        return predict_files(self._probabilities, self.class_names, self.framing, files, top_k)

    @property
    def network(self) -> Network:
        """The Flax module that `variables` belong to."""
        backbone = self.backbone or find_backbone(self.architecture)
        return Network(backbone(len(self.class_names)), self.normalization)

    @property
    def description(self) -> dict[str, Any]:
        """The content of `model.json`."""
        return {
            "format_version": FORMAT_VERSION,
            "architecture": self.architecture,
            "class_names": self.class_names,
            "preprocessing": {
                "image_size": self.framing.size,
                "crop_share": self.framing.crop_share,
                **dataclasses.asdict(self.normalization),
            },
        }

    @functools.cached_property
    def _apply(self) -> Callable[[jax.Array], Any]:
        return functools.partial(jax.jit(self.network.apply), jax.device_put(self.variables))

    @functools.cached_property
    def _probabilities(self) -> Callable[[np.ndarray], jax.Array]:
        def probabilities(variables: Variables, pixels: jax.Array) -> jax.Array:
            return jax.nn.softmax(jnp.asarray(self.network.apply(variables, pixels / 255)))

        mesh = jax.sharding.Mesh(np.array(jax.local_devices()), ("batch",))
        whole, shared = jax.P(), jax.P("batch")
        spread = jax.shard_map(
            probabilities, mesh=mesh, in_specs=(whole, shared), out_specs=shared, check_vma=False
        )
        copies = jax.device_put(self.variables, jax.NamedSharding(mesh, whole))
        return functools.partial(jax.jit(spread), copies)


def save_model(model: SavedModel, directory: Path) -> None:
    """Writes the folder that `load_model` reads."""
    directory.mkdir(exist_ok=True)
    # safetensors takes the bytes as they lie in memory, so a transposed array must be copied.
    arrays = jax.tree.map(np.ascontiguousarray, flatten_dict(model.variables, sep="/"))
    write_atomically(directory / _WEIGHTS, safetensors.numpy.save(arrays))
    write_json(directory / _DESCRIPTION, model.description)


def load_model(directory: str | os.PathLike[str], backbone: Backbone | None = None) -> SavedModel:
    """Opens a run's `model` folder. Nothing in it is run as code.

    So a model with a backbone of your own needs that `backbone`, unless it is registered.
    """
    directory = Path(directory).expanduser()
    if (directory / "model" / _DESCRIPTION).is_file():  # The run's folder will do too.
        directory /= "model"
    for name in _DESCRIPTION, _WEIGHTS:
        if not (directory / name).is_file():
            raise UserError(
                f"{directory} has no {name}. Pass the model folder of a finished run; repeating"
                " its training command finishes one that was stopped."
            )
    try:
        return _read(directory, backbone)
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise damaged_file(directory, error) from error


def _read(directory: Path, backbone: Backbone | None) -> SavedModel:
    description = json.loads((directory / _DESCRIPTION).read_bytes())
    if description["format_version"] > FORMAT_VERSION:
        raise UserError(f"{directory} was written by a newer mdajax. Upgrade to open it.")
    preprocessing = description["preprocessing"]
    model = SavedModel(
        architecture=description["architecture"],
        class_names=tuple(description["class_names"]),
        framing=Framing(tuple(preprocessing["image_size"]), preprocessing["crop_share"]),
        normalization=Normalization(tuple(preprocessing["mean"]), tuple(preprocessing["std"])),
        variables=unflatten_dict(safetensors.numpy.load_file(directory / _WEIGHTS), sep="/"),
        backbone=backbone or _known_backbone(description["architecture"]),
    )
    images = jax.ShapeDtypeStruct((1, *model.framing.size, 3), jnp.float32)
    expected = jax.eval_shape(model.network.init, jax.random.key(0), images)
    if jax.tree.map(np.shape, expected) != jax.tree.map(np.shape, model.variables):
        if backbone:
            raise UserError(f"The weights in {directory} do not fit the backbone that was given.")
        raise ValueError(f"the weights do not fit {_DESCRIPTION}")
    return model


def _known_backbone(name: str) -> Backbone:
    try:
        return find_backbone(name)
    except UserError:
        raise UserError(
            f"The model's backbone, {name!r}, is not one of mdajax's. Pass it in: from Python as"
            " load_model(folder, backbone), or to a command as --config=THE_FILE_THAT_REGISTERS_IT."
        ) from None
