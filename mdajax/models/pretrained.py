"""timm's ResNet weights as the variables of a plain network, read without PyTorch."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from mdajax.errors import UserError, damaged_file
from mdajax.models.layers import Stage
from mdajax.models.networks import Network, Normalization, Variables

_DEFAULT_TAG = "a1_in1k"  # What timm itself takes for a bare name.
_TIMM_SPELLING = (
    (r"^stem\.conv", "conv1"),
    (r"^stem\.norm", "bn1"),
    (r"^block(\d)\.unit", r"layer\1."),
    (r"shortcut_norm", "downsample.1"),
    (r"shortcut", "downsample.0"),
    (r"norm", "bn"),
    (r"classifier\.linear", "fc"),
    (r"(kernel|scale)$", "weight"),
    (r"(mean|var)$", r"running_\1"),
)


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """A family's published weights: each variable's name there, its layout, and their inputs."""

    name_of: Callable[[tuple[str, ...]], str]
    ported: Callable[[np.ndarray], np.ndarray]
    normalization: Normalization


def pretrained_variables(
    source: str, architecture: str, stages: Sequence[Stage], family: Checkpoints
) -> Variables:
    """The weights in a safetensors file, or of a timm model on the Hugging Face hub.

    The classifier is left out unless it has as many outputs as that of `stages`.
    """
    weights = _read(_locate(source))
    network = Network(stages, family.normalization)
    images = jax.ShapeDtypeStruct((1, 32, 32, 3), jnp.float32)
    shapes = flatten_dict(jax.eval_shape(network.init, jax.random.key(0), images))
    found = {path: family.ported(weights.pop(family.name_of(path), np.zeros(0))) for path in shapes}
    fitting = {path: array for path, array in found.items() if array.shape == shapes[path].shape}
    misfits = [family.name_of(path) for path in shapes if path not in fitting] + list(weights)
    if misfits := [name for name in misfits if not re.search(r"^fc\.|batches_tracked$", name)]:
        raise UserError(
            f"model.pretrained={source} is not timm's {architecture}: they differ in {misfits[0]}."
            f" Change model.name, or use --config.model.pretrained={architecture}.{_DEFAULT_TAG}."
        )
    return unflatten_dict(fitting)


def _timm_name(path: tuple[str, ...]) -> str:
    name = ".".join(path[1:])
    for ours, theirs in _TIMM_SPELLING:
        name = re.sub(ours, theirs, name)
    return name


def _ported(array: np.ndarray) -> np.ndarray:
    """PyTorch keeps kernels as [O, I, H, W] and [O, I]."""
    return np.ascontiguousarray(array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T, "f4")


TIMM_RESNETS = Checkpoints(
    _timm_name, _ported, Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
)


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise damaged_file(path, f"it must be a safetensors file: {error}") from error


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    path = path / "model.safetensors" if path.is_dir() else path
    if path.is_file():
        return path
    name = re.fullmatch(r"(?:hf[-_]hub:)?(\w[\w.-]*/)?(\w[\w-]*)(\.[\w.-]+)?", source)
    if not name or path.suffix in (".safetensors", ".pth", ".pt", ".bin"):
        raise UserError(f"model.pretrained={source} is neither a file nor a timm model's name.")
    owner = name[1] or "timm/"
    return _download(owner + name[2] + (name[3] or (f".{_DEFAULT_TAG}" * (owner == "timm/"))))


def _download(repository: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub's client passes on its HTTP library's types.
        raise UserError(
            f"Could not get {repository} from the Hugging Face hub ({type(error).__name__}). Check"
            " the name and the connection, or set model.pretrained to a local safetensors file."
        ) from error
