"""A trained classifier, and what it can tell of pictures."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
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
from mdajax.inference.familiarity import Familiarity
from mdajax.inference.heat import heat_mapper, overlaid
from mdajax.inference.prediction import Prediction, Sources, find_sources, in_batches, read_picture
from mdajax.models.networks import Ensemble, Network, Normalization, Variables, with_features

FORMAT_VERSION = 3

_PIXELS_A_DEVICE, _MAX_BATCH = 400_000, 64


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A trained classifier. Calling it turns [B, H, W, 3] images in [0, 1] into [B, C] logits.

    Attributes:
        class_names: in the order of the logits.
        value_ranges: black and white in the training files of more than 8 bits.
        trained_on: a filter of a folder's training files, by their digests.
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
