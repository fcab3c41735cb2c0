"""Plain Python and NumPy values as JSON, from which they come back with their types. See docs/file-format.md."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mila.graph import Tensor

_SEQUENCES = {"tuple": tuple, "set": set}


def encode(value: Any, other: Callable[[Any], Any]) -> Any:
    """Each JSON object has one key, which is its kind. `other` encodes what is not a number, text or container."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [encode(item, other) for item in value]
    if type(value) in _SEQUENCES.values():
        return {type(value).__name__: encode(list(value), other)}
    if isinstance(value, dict):
        return {"dict": [encode(list(pair), other) for pair in value.items()]}
    if isinstance(value, slice):
        return {"slice": encode([value.start, value.stop, value.step], other)}
    if isinstance(value, np.number | np.bool_) and isinstance(value.item(), int | float):
        return inline(value)
    return other(value)


def inline(value: Any) -> Any:
    array = np.asarray(value)
    return {kind_of(value): [array.dtype.name, list(array.shape), array.ravel().tolist()]}


def kind_of(value: Any) -> str:
    if isinstance(value, np.generic):
        return "scalar"
    return "array" if isinstance(value, np.ndarray) else "tensor"


def as_kind(kind: str, array: Any) -> Any:
    if kind == "scalar":
        return array[()]
    return Tensor.of(array) if kind == "tensor" else array


def decode(data: Any, other: Callable[[str, Any], Any]) -> Any:
    if isinstance(data, list):
        return [decode(item, other) for item in data]
    if not isinstance(data, dict):
        return data
    ((kind, content),) = data.items()
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](decode(content, other))
    if kind == "dict":
        return dict(decode(content, other))
    if kind == "slice":
        return slice(*decode(content, other))
    if kind not in ("scalar", "array", "tensor"):
        return other(kind, content)
    dtype, shape, items = content
    if np.dtype(dtype).kind in "OSU" or np.dtype(dtype).itemsize > 16:
        raise ValueError(f"A stored array has the dtype {dtype!r:.40}, which is not one of numbers.")
    return as_kind(kind, np.array(items, dtype).reshape(shape))
