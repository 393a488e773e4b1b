"""Reads pickled lists and integer arrays without running anything that the pickle names."""

import io
import pickle
from typing import Any

import numpy as np


class _Call:
    """Stands in for a NumPy constructor, and only remembers what it was given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in {
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        }:
            return _Call
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes for Python 2.
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def read_pickled_dict(content: bytes) -> dict[str, Any]:
    """The dictionary in `content`, from Python 2 or 3. Raises ValueError for anything else."""
    try:
        entries = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {_text(key): _value(value) for key, value in entries.items()}
    except Exception as error:  # The pickle module promises no particular type.
        raise ValueError(str(error) or type(error).__name__) from error


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return [_text(item) for item in value]
    if not isinstance(value, _Call):
        return value
    if hasattr(value, "state"):
        _, shape, dtype, is_fortran, content = value.state
        order = "F" if is_fortran else "C"
    else:
        content, dtype, shape, order = value.arguments
    element = np.dtype(_text(dtype.arguments[0])).newbyteorder(_text(dtype.state[1]))
    if element.kind not in "iu":
        raise ValueError(f"it holds an array of {element}")
    return np.frombuffer(content, element).reshape(shape, order=order)  # type: ignore[call-overload]


def _text(value: Any) -> Any:
    return value.decode("latin1") if isinstance(value, bytes) else value
