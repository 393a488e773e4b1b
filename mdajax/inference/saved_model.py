"""The saved model: one plain network as safetensors weights and a JSON description."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import ArrayLike

from mdajax.backbones import Stages, find_backbone
from mdajax.checks import check_images
from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.data.crops import CropSpec
from mdajax.data.depths import ValueRanges
from mdajax.errors import UserError, damaged_file
from mdajax.files import write_atomically, write_json
from mdajax.inference.prediction import Paths, Prediction, find_files, predict_files
from mdajax.models.networks import Ensemble, Network, Normalization, Variables
from mdajax.outputs import MODEL_FILE, MODEL_FOLDER, TRAINED_ON_FILE, WEIGHTS_FILE

FORMAT_VERSION = 2

_FORMAT_1_RANGES = {"integer": (0, 65535), "float": (0, 255)}


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A trained classifier. Calling it turns [B, H, W, 3] images in [0, 1] into [B, C] logits.

    Attributes:
        value_ranges: black and white in the training files of more than 8 bits.
        trained_on: a filter of a folder's training files, from `membership.remember`.
        options: the keyword options of a user's backbone.
        ensemble: for all of a run's heads together, their number and the blocks that they share.
        tta: the test-time augmentation that is part of the model, as in `data.tta`.
    """

    architecture: str
    class_names: tuple[str, ...]
    framing: CropSpec
    normalization: Normalization
    variables: Variables = dataclasses.field(repr=False)
    backbone: Stages | None = dataclasses.field(default=None, repr=False, compare=False)
    value_ranges: ValueRanges = dataclasses.field(default_factory=dict)
    trained_on: bytes = dataclasses.field(default=b"", repr=False)
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    ensemble: tuple[int, int] | None = None
    tta: str = "none"

    def __call__(self, images: ArrayLike) -> jax.Array:
        images = jnp.asarray(images)
        check_images(images)
        return self._apply(images)

    def predict(self, paths: Paths, *, top_k: int = 1) -> list[Prediction]:
        """Classifies image files, and the images below any folders, as validation would.

        A file that cannot be read does not stop the rest: its prediction has an `error`.
        """
        return list(self.stream_predictions(find_files(paths)[0], top_k=top_k))

    def stream_predictions(self, files: Sequence[str], *, top_k: int = 1) -> Iterator[Prediction]:
        """The predictions for `files`, each as soon as it is made."""
        return predict_files(
            self._probabilities, self.class_names, self.framing, self.value_ranges, files, top_k
        )

    @property
    def network(self) -> Network | Ensemble:
        """The Flax module that `variables` belong to."""
        backbone = self.backbone or find_backbone(self.architecture).stages
        parts = backbone(len(self.class_names), **self.options), self.normalization
        return (
            Ensemble(*parts, *self.ensemble, tta=self.tta)
            if self.ensemble
            else Network(*parts, tta=self.tta)
        )

    @property
    def description(self) -> dict[str, Any]:
        """The content of `model.json`."""
        return {
            "format_version": FORMAT_VERSION,
            "architecture": self.architecture,
            "options": dict(self.options),
            "tta": self.tta,
            "class_names": self.class_names,
            "preprocessing": {
                "image_size": self.framing.size,
                "crop_share": self.framing.crop_share,
                **dataclasses.asdict(self.normalization),
                "value_ranges": dict(self.value_ranges),
            },
        }

    def _logits(self, variables: Variables, images: jax.Array) -> Any:
        return with_fast_convolutions(lambda: self.network.apply(variables, images))

    @functools.cached_property
    def _apply(self) -> Callable[[jax.Array], Any]:
        return functools.partial(jax.jit(self._logits), jax.device_put(self.variables))

    @functools.cached_property
    def _probabilities(self) -> Callable[[np.ndarray], jax.Array]:
        def probabilities(variables: Variables, pixels: jax.Array) -> jax.Array:
            return jax.nn.softmax(self._logits(variables, pixels / 255))

        mesh = jax.sharding.Mesh(np.array(jax.local_devices()), ("batch",))
        whole, shared = jax.P(), jax.P("batch")
        sharded = jax.shard_map(
            probabilities, mesh=mesh, in_specs=(whole, shared), out_specs=shared, check_vma=False
        )
        copies = jax.device_put(self.variables, jax.NamedSharding(mesh, whole))
        return functools.partial(jax.jit(sharded), copies)


def save_model(model: SavedModel, directory: Path) -> None:
    """Writes the folder that `read_model` reads."""
    directory.mkdir(exist_ok=True)
    # safetensors takes the bytes as they lie in memory, so a transposed array must be copied.
    arrays = jax.tree.map(np.ascontiguousarray, flatten_dict(model.variables, sep="/"))
    write_atomically(directory / WEIGHTS_FILE, safetensors.numpy.save(arrays))
    if model.trained_on:
        write_atomically(directory / TRAINED_ON_FILE, model.trained_on)
    write_json(directory / MODEL_FILE, model.description)


def is_whole(directory: Path) -> bool:
    """Whether a model's files are there, and not cut off."""
    try:
        json.loads((directory / MODEL_FILE).read_bytes())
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
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise damaged_file(directory, error) from error


def _read(directory: Path, backbone: Stages | None) -> SavedModel:
    description = json.loads((directory / MODEL_FILE).read_bytes())
    if description["format_version"] > FORMAT_VERSION:
        raise UserError(f"{directory} was written by a newer mdajax. Upgrade to open it.")
    preprocessing, trained_on = description["preprocessing"], directory / TRAINED_ON_FILE
    ranges = preprocessing.get("value_ranges", _FORMAT_1_RANGES)
    model = SavedModel(
        architecture=description["architecture"],
        class_names=tuple(description["class_names"]),
        framing=CropSpec(tuple(preprocessing["image_size"]), preprocessing["crop_share"]),
        normalization=Normalization(tuple(preprocessing["mean"]), tuple(preprocessing["std"])),
        variables=unflatten_dict(safetensors.numpy.load_file(directory / WEIGHTS_FILE), sep="/"),
        backbone=backbone or _known_backbone(description["architecture"]),
        options={k: _as_tuples(v) for k, v in description.get("options", {}).items()},
        tta=description.get("tta", "none"),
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


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _known_backbone(name: str) -> Stages:
    try:
        return find_backbone(name).stages
    except UserError:
        raise UserError(
            f"The model's backbone, {name!r}, is not one of mdajax's. Pass it in: from Python as"
            " load_model(folder, backbone), or to a command as --config=THE_FILE_THAT_REGISTERS_IT."
        ) from None
