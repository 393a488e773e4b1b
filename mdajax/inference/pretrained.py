"""Weights to start from: timm's, from the Hugging Face hub or a file, or a saved model's."""

import contextlib
import dataclasses
import functools
import json
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from mdajax.backbones import find_backbone
from mdajax.console import progress_bar
from mdajax.data.crops import CropSpec
from mdajax.data.download import FOLDER_VARIABLE
from mdajax.data.imagenet import are_imagenets
from mdajax.data.layouts import class_key
from mdajax.errors import UserError, damaged_file
from mdajax.inference.model_files import read_model
from mdajax.inference.saved_model import SavedModel
from mdajax.models import timm
from mdajax.models.networks import Normalization, Variables
from mdajax.outputs import MODEL_FILE, MODEL_FOLDER

_WEIGHTS, _CONFIG, _CARD = "model.safetensors", "config.json", "README.md"
_LINEAR = "params", "classifier", "linear"
_USUAL_SIDE = 224


def is_restricted(licence: str) -> bool:
    """Whether a licence forbids commercial use."""
    return bool(re.search(r"\bnc\b|non.?commercial", licence, re.IGNORECASE))


def starting_variables(
    model: SavedModel, class_names: Sequence[str], *, by_count: bool = False
) -> Variables:
    """With the last layer's weights for each class that it knows, or without if it knows none.

    A new class starts as the mean of the known ones. timm's classifier is taken to know ImageNet's
    WordNet ids, or with `by_count` any classes that are as many as its own.
    """
    flat, known = flatten_dict(model.variables), model.class_names
    last = _last_layer(flat)
    count = flat[*last, "kernel"].shape[-1] if last else 0
    if not known and count == len(class_names) and (by_count or are_imagenets(class_names)):
        known = tuple(class_names)
    number = {class_key(name): i for i, name in enumerate(known)}
    columns = np.array([number.get(class_key(name), -1) for name in class_names])
    for path in [path for path in flat if path[:-1] == last]:
        weights = flat.pop(path)
        if columns.max() >= 0:
            with_mean = np.concatenate([weights, weights.mean(-1, keepdims=True)], -1)
            flat[path] = np.ascontiguousarray(with_mean[..., columns])
    return unflatten_dict(flat)


def _last_layer(flat: dict[tuple[str, ...], Any]) -> tuple[str, ...]:
    kernels = [path for path in flat if path[:2] == _LINEAR[:2] and path[-1] == "kernel"]
    return _LINEAR if (*_LINEAR, "kernel") in kernels else max(kernels, default=())[:-1]


def hub_name(name: str) -> str:
    """A timm model's name, with the tag of its usual weights if it has none."""
    architecture = timm.named(name)
    return f"{name}.{architecture.tag}" if architecture else name


def load_pretrained(source: str) -> SavedModel:
    """From a saved model's or a run's folder, a safetensors file or its folder, or a hub name.

    timm's models have no class names.
    """
    path = _find(source)
    return _load(path.absolute(), source, path.stat().st_ctime_ns)


def places_of(source: str) -> list[Path]:
    """All that decides what `load_pretrained(source)` gives."""
    path = _find(source)
    is_hubs = path.parent.parent.name == "snapshots"
    found = [path.parents[2]] if is_hubs else [path, path.with_name(_CONFIG), path.with_name(_CARD)]
    return [Path(source).expanduser(), *([path.parent] if path.name == MODEL_FILE else found)]


def _find(source: str) -> Path:
    path = Path(source).expanduser()
    files = path / MODEL_FILE, path / MODEL_FOLDER / MODEL_FILE, path / _WEIGHTS, path
    return next(filter(Path.is_file, files), None) or _download(_repository(source))


@functools.lru_cache(maxsize=1)  # A run asks several times.
def _load(path: Path, source: str, changed_at: int) -> SavedModel:
    return read_model(path.parent) if path.name == MODEL_FILE else _from_timm(path, source)


def _from_timm(path: Path, source: str) -> SavedModel:
    weights, about = _read(path), _description(path.with_name(_CONFIG))
    try:
        architecture = timm.architecture_of(
            weights, about.get("model_args", {}).get("num_heads", 0)
        )
    except (KeyError, ValueError):
        raise _unsupported(source, "its layers' names") from None
    inputs = about.get("pretrained_cfg", {})
    usual = timm.usual_normalization(architecture)
    side = inputs.get("input_size", [_USUAL_SIDE])[-1]
    # DINOv2 states the 518 pixels of its last few steps of training, and did the rest at 224.
    side = _USUAL_SIDE if side == 518 else side
    classes = max(len(weights.get(f"{n}.bias", ())) for n in ("fc", "head", "head.fc"))
    model = SavedModel(
        timm.name_of(architecture),
        ("",) * max(classes, 1),
        CropSpec((side, side), min(inputs.get("crop_pct", 1.0), 1.0)),
        Normalization(tuple(inputs.get("mean", usual.mean)), tuple(inputs.get("std", usual.std))),
        {},
        options=architecture.options,
        is_tuned=False,
    )
    variables = _ported(weights, architecture.family, model, source)
    licence = _licence(path.with_name(_CARD)) or inputs.get("license", "")
    if not licence and architecture.options.get("version") == 2:
        licence = "cc-by-nc-4.0"  # As all the published weights of ConvNeXt V2 are.
    return dataclasses.replace(model, class_names=(), variables=variables, licence=licence)


def _ported(weights: dict[str, Any], family: str, model: SavedModel, source: str) -> Variables:
    side = 2 * find_backbone(model.architecture, model.options).stride
    images = jax.ShapeDtypeStruct((1, side, side, 3), jnp.float32)
    variables = {}
    for path, own in flatten_dict(jax.eval_shape(model.network.init, _key(), images)).items():
        name = timm.weight_name(family, path)
        if path[:3] == _LINEAR and name not in weights:
            continue
        variables[path] = array = timm.ported(weights.pop(name, np.zeros(0)), own.ndim)
        if family == "vit" and path == (*_LINEAR, "kernel"):  # timm's reads the class token alone.
            variables[path] = array = np.vstack([array, np.zeros_like(array)])
        if array.shape != own.shape:
            raise _unsupported(source, name)
    if others := [name for name in weights if not name.endswith("batches_tracked")]:
        raise _unsupported(source, others[0])
    return unflatten_dict(variables)


def _key() -> Any:
    return jax.eval_shape(jax.random.key, 0)


def _unsupported(source: str, difference: str) -> UserError:
    return UserError(
        f"model.pretrained={source} is not timm's plain ViT, DINOv2, ConvNeXt, ResNet-18 or"
        f" ResNet-50: it differs in {difference}."
    )


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise damaged_file(path, f"it must be a safetensors file: {error}") from error


def _description(path: Path) -> dict[str, Any]:
    try:
        about = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise damaged_file(path, error) from error
    return about if isinstance(about, dict) else {}


def _licence(card: Path) -> str:
    """The model card's, which is kept up to date where the one in `config.json` is not."""
    text = card.read_text(errors="replace") if card.is_file() else ""
    match = re.search(r"^license: *(\S+)", text, re.MULTILINE)
    return match[1] if match else ""


def _repository(source: str) -> str:
    name = re.fullmatch(r"(?:hf[-_]hub:)?(\w[\w.-]*/)?(\w[\w.-]*)", source)
    is_local = name and name[1] and Path(name[1]).is_dir() and name[1] != "timm/"
    if not name or is_local or source.endswith((".safetensors", ".pth", ".pt", ".bin")):
        raise UserError(
            f"model.pretrained={source} is neither a file, a saved model nor a timm model's name."
        )
    owner = name[1] or "timm/"
    return owner + (hub_name(name[2]) if owner == "timm/" else name[2])


def _download(repository: str) -> Path:
    """The hub is asked only for what its cache lacks, so later runs need no connection."""
    import huggingface_hub as hub
    from huggingface_hub import constants

    # Behind a mirror this may be set to decades, which overflows in httpcore2 2.19.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 10**6)
    cache = os.environ.get(FOLDER_VARIABLE) or None
    fetch: Any = partial(hub.hf_hub_download, repository, cache_dir=cache)
    weights, card = (hub.try_to_load_from_cache(repository, n, cache) for n in (_WEIGHTS, _CARD))
    if isinstance(weights, str) and card:  # The cache also remembers a file that does not exist.
        return Path(weights)
    try:
        for name in _CONFIG, _CARD:  # First, so that they are there whenever the weights are.
            with contextlib.suppress(hub.errors.RemoteEntryNotFoundError):
                fetch(name, tqdm_class=partial(progress_bar, disable=True))
        return Path(fetch(_WEIGHTS, tqdm_class=progress_bar))
    except Exception as error:  # The hub's client passes on its HTTP library's types.
        if isinstance(weights, str):
            return Path(weights)
        raise UserError(
            f"Could not get {repository} from the Hugging Face hub ({type(error).__name__}). Check"
            f" the name; to work offline, copy its {_WEIGHTS} here and add"
            f" --config.model.pretrained={_WEIGHTS}."
        ) from error
