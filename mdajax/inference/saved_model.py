"""The saved model: one plain network as safetensors weights and a JSON description."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import ArrayLike
from PIL import Image

from mdajax.backbones import Stages, find_backbone
from mdajax.checks import check_images
from mdajax.cpu.kernels import with_fast_convolutions
from mdajax.data import membership
from mdajax.data.crops import CropSpec
from mdajax.data.dataset import EncodedImages, Examples
from mdajax.data.depths import ValueRanges
from mdajax.errors import UserError, damaged_file
from mdajax.files import write_atomically, write_json
from mdajax.inference.familiarity import Familiarity
from mdajax.inference.heat import heat_mapper, overlaid
from mdajax.inference.prediction import Prediction, Sources, find_sources, in_batches, read_picture
from mdajax.models.networks import Ensemble, Network, Normalization, Variables, with_features
from mdajax.outputs import MODEL_FILE, MODEL_FOLDER, PROTOTYPES_FILE, TRAINED_ON_FILE, WEIGHTS_FILE

FORMAT_VERSION = 3

_PIXELS_A_DEVICE, _MAX_BATCH = 400_000, 64
_FORMAT_1_RANGES = {"integer": (0, 65535), "float": (0, 255)}


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A trained classifier. Calling it turns [B, H, W, 3] images in [0, 1] into [B, C] logits.

    Attributes:
        value_ranges: black and white in the training files of more than 8 bits.
        trained_on: a filter of a folder's training files, from `membership.remember`.
        is_tuned: whether more than its last layer has learned from them.
        options: the keyword options of its backbone.
        ensemble: for all of a run's heads together, their number and the blocks that they share.
        tta: the test-time augmentation that is part of the model, as in `data.tta`.
        temperature: what calibrates it. Its logits are already divided by this.
        familiarity: what tells unfamiliar photos, if it can.
        licence: of the pretrained weights that it started from, if they state one.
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
    temperature: float = 1.0
    familiarity: Familiarity | None = dataclasses.field(default=None, repr=False)
    is_tuned: bool = True
    licence: str = ""

    def __call__(self, images: ArrayLike) -> jax.Array:
        images = jnp.asarray(images)
        check_images(images)
        return self._apply(images)

    def predict(self, paths: Sources, *, top_k: int = 1) -> list[Prediction]:
        """Classifies pictures as validation would: a prediction for each, in order.

        Args:
            paths: one or several of a file's path, a folder's, a file's bytes, a Pillow image and
                a uint8 array. One that is unreadable stops no other: it gets an `error`.
        """
        return list(self.stream_predictions(find_sources(paths)[0], top_k=top_k))

    def stream_predictions(self, files: Sequence[Any], *, top_k: int = 1) -> Iterator[Prediction]:
        """The predictions for `files`, each as soon as it is made."""
        if top_k < 1:
            raise ValueError(f"top_k must be at least 1, got {top_k}.")
        for source, (error, row, features) in zip(files, self._outputs(files), strict=True):
            best = [] if error else np.argsort(-row, kind="stable")[:top_k].tolist()
            path, names = (
                source if isinstance(source, str) else "",
                [self.class_names[i] for i in best],
            )
            prediction = Prediction(path, tuple(names), tuple(row[best].tolist()), error)
            if self.familiarity and not error:
                prediction.unfamiliar = bool(self.familiarity.is_unfamiliar(features[None])[0])
            yield prediction

    def features(self, pictures: Sources) -> np.ndarray:
        """The [pictures, D] inputs of the last linear layer, for whatever `predict` takes."""
        sources, rows = find_sources(pictures)[0], list[np.ndarray]()
        for source, (error, _, features) in zip(sources, self._outputs(sources), strict=True):
            if error:
                raise damaged_file(
                    source if isinstance(source, str) else f"Picture {len(rows)}", error
                )
            rows.append(features)
        return np.array(rows, np.float32) if rows else self.features(Image.new("L", (1, 1)))[:0]

    def explain(self, picture: Sources, class_name: str = "", *, side: int = 512) -> Image.Image:
        """What it sees of one picture, glowing where it finds that class, or else its answer."""
        (source,) = find_sources(picture)[0]
        name = class_name or self.predict(source)[0].classes[0]
        decoded = read_picture(source, self.framing.min_side, self.value_ranges)
        heat = self._heat(self.framing.centre_crop(decoded), self.class_names.index(name))
        return overlaid(self.framing.shown(decoded, side), np.asarray(heat))

    def knows(self, examples: Examples) -> np.ndarray:
        """Whether it was trained on each example, or on another picture of the same thing."""
        if not (self.trained_on and isinstance(examples.images, EncodedImages)):
            return np.zeros(len(examples), bool)
        is_trained = membership.contains(self.trained_on, examples.images.digests)
        return np.isin(examples.things, examples.things[is_trained])

    @property
    def network(self) -> Network | Ensemble:
        """The Flax module that `variables` belong to."""
        backbone = self.backbone or find_backbone(self.architecture, self.options).stages
        parts = backbone(len(self.class_names), **self.options), self.normalization
        return (
            Ensemble(*parts, *self.ensemble, tta=self.tta)
            if self.ensemble
            else Network(*parts, tta=self.tta, temperature=self.temperature)
        )

    @property
    def description(self) -> dict[str, Any]:
        """The content of `model.json`."""
        return {
            "format_version": FORMAT_VERSION,
            "architecture": self.architecture,
            "options": dict(self.options),
            "tta": self.tta,
            "temperature": self.temperature,
            "unfamiliar_beyond": self.familiarity and self.familiarity.limit,
            "is_tuned": self.is_tuned,
            "licence": self.licence,
            "class_names": self.class_names,
            "preprocessing": {
                "image_size": self.framing.size,
                "crop_share": self.framing.crop_share,
                "whole": self.framing.whole,
                **dataclasses.asdict(self.normalization),
                "value_ranges": dict(self.value_ranges),
            },
        }

    def _outputs(self, sources: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        """Only two shapes are ever compiled: one picture, and a full batch for every device."""
        full = jax.local_device_count() * batch_per_device(self.framing)
        function, size = (self._on_one, 1) if 2 * len(sources) < full else (self._on_all, full)
        return in_batches(function, sources, self.framing, self.value_ranges, size)

    def _classify(self, variables: Variables, pixels: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits, features = with_fast_convolutions(
            lambda: with_features(self.network, variables, pixels / 255)
        )
        return jax.nn.softmax(logits), jnp.concatenate(features, -1)

    @functools.cached_property
    def _placed(self) -> Variables:
        return jax.device_put(self.variables)

    @functools.cached_property
    def _apply(self) -> Callable[[jax.Array], Any]:
        def logits(variables: Variables, images: jax.Array) -> Any:
            return with_fast_convolutions(lambda: self.network.apply(variables, images))

        return functools.partial(jax.jit(logits), self._placed)

    @functools.cached_property
    def _on_one(self) -> Callable[[np.ndarray], Any]:
        return functools.partial(jax.jit(self._classify), self._placed)

    @functools.cached_property
    def _on_all(self) -> Callable[[np.ndarray], Any]:
        mesh = jax.sharding.Mesh(np.array(jax.local_devices()), ("batch",))
        whole, shared = jax.P(), jax.P("batch")
        sharded = jax.shard_map(
            self._classify, mesh=mesh, in_specs=(whole, shared), out_specs=shared, check_vma=False
        )
        copies = jax.device_put(self.variables, jax.NamedSharding(mesh, whole))
        return functools.partial(jax.jit(sharded), copies)

    @functools.cached_property
    def _heat(self) -> Callable[[np.ndarray, int], jax.Array]:
        if not isinstance(network := self.network, Network):
            raise UserError("The ensemble has no heat map. Choose one head.")
        return functools.partial(heat_mapper(network, self.options.get("patch", 1)), self._placed)


def batch_per_device(crop: CropSpec) -> int:
    """For inference. A CPU is fastest on a batch that stays in its cache."""
    pixels = _PIXELS_A_DEVICE * (1 if jax.default_backend() == "cpu" else 16)
    most = min(max(pixels // math.prod(crop.size), 1), _MAX_BATCH)
    return 2 ** (most.bit_length() - 1)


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
