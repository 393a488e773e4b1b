"""A saved model as one ONNX or StableHLO file: [batch, H, W, 3] floats in [0, 1] to logits."""

import dataclasses
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mdajax.errors import RunFailed, missing_extra, unknown_name
from mdajax.files import write_atomically
from mdajax.inference.saved_model import SavedModel
from mdajax.outputs import check_output

_ONNX_OPSET, _TOLERANCE = 18, 1e-3

#: A file's content, and the logits that it gives for some images once it is loaded again.
_Exported = tuple[bytes, Any]


def export_model(
    model: SavedModel, path: str | os.PathLike[str], file_format: str, *, force: bool = False
) -> float:
    """Writes the model as `onnx` or `stablehlo`, once that form has given the model's logits.

    The batch size is free, the normalisation is part of the graph, and the file carries the
    model's description as metadata. Only another export is replaced, unless `force` is given.

    Returns:
        The largest difference in a logit that the check found.
    """
    formats = {"onnx": _to_onnx, "stablehlo": _to_stablehlo}
    if file_format not in formats:
        raise unknown_name("format", file_format, formats)
    check_output(path := Path(path).expanduser(), _is_export, force=force)
    images = np.random.RandomState(0).rand(3, *model.framing.size, 3).astype(np.float32)
    # An accelerator would otherwise round the factors of its products.
    with jax.default_matmul_precision("highest"):
        expected = np.asarray(model(images))
        content, logits = formats[file_format](model, images)
    difference = float(np.abs(logits - expected).max())
    if not difference <= _TOLERANCE * max(1, np.abs(expected).max()):
        raise RunFailed(f"The {file_format} form's logits are off by {difference:g}: not written.")
    write_atomically(path, content)
    return difference


def _to_stablehlo(model: SavedModel, images: np.ndarray) -> _Exported:
    shape = *jax.export.symbolic_shape("batch"), *model.framing.size, 3
    export = jax.export.export(jax.jit(_logits(model)), platforms=("cpu", "cuda", "rocm", "tpu"))
    exported = export(jax.ShapeDtypeStruct(shape, jnp.float32))
    # The name is the only free text that this format keeps.
    named = dataclasses.replace(exported, fun_name=json.dumps(_metadata(model)))
    content = named.serialize()
    return bytes(content), jax.export.deserialize(content).call(images)


def _to_onnx(model: SavedModel, images: np.ndarray) -> _Exported:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it on import.
    try:
        import jax2onnx
        import onnx
        import onnxruntime
    except ImportError as error:
        raise missing_extra("Exporting to ONNX", "onnx") from error
    try:
        proto = jax2onnx.to_onnx(
            _logits(model),
            [("batch", *model.framing.size, 3)],
            model_name=model.architecture,
            opset=_ONNX_OPSET,
            input_names=["images"],
            output_names=["logits"],
        )
        onnx.helper.set_model_props(proto, {k: json.dumps(v) for k, v in _metadata(model).items()})
        proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import)
        content = proto.SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        return content, session.run(None, {"images": images})[0]
    except Exception as error:  # Neither library has a base class for its errors.
        raise RunFailed(f"{model.architecture} does not convert to ONNX: {error}") from error


def _metadata(model: SavedModel) -> dict[str, Any]:
    """The description, for a graph that standardises its own input."""
    unchanged = {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)}
    return model.description | {"preprocessing": model.description["preprocessing"] | unchanged}


def _is_export(content: bytes) -> bool:
    is_graph = content.startswith(b"\x08") or b"ML\xefR" in content  # ONNX or StableHLO.
    return is_graph and b'"crop_share"' in content


def _logits(model: SavedModel) -> Callable[[jax.Array], Any]:
    return lambda images: model.network.apply(model.variables, images)
