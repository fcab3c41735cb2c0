"""How a backup stores the Python values that say how far training has come. See docs/file-format.md."""

from collections import deque
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from mila import dtypes
from mila.graph import Tensor
from mila.saving.containers import own_group
from mila.saving.containers.hdf5 import Reader, Writer

_ARRAY = "__array__"
_MAKERS: dict[str, Callable[..., Any]] = {
    "__pairs__": lambda *pairs: {tuple(key) if isinstance(key, list) else key: item for key, item in pairs},
    "__tuple__": lambda *items: items,
    "__set__": lambda *items: set(items),
    "__deque__": deque,
    "__path__": Path,
    "__scalar__": lambda dtype, value: np.dtype(dtype).type(value),
    "__tensor__": Tensor.of,
}
"""What JSON lacks is stored as a tag and a list of arguments."""
_JSON_LEAVES = int, float, bool, type(None)
_DEEPEST = 32


def is_storable(value: Any, depth: int = 0) -> bool:
    """Whether it is made of numbers, strings, paths, arrays and tensors in Python's containers."""
    if isinstance(value, dict | list) or type(value) in (tuple, set, deque):
        items = value.items() if isinstance(value, dict) else value
        return depth < _DEEPEST and all(is_storable(item, depth + 1) for item in items)
    if type(value) is np.ndarray or isinstance(value, np.number | np.bool_):
        return value.dtype in dtypes.NUMPY.values()
    return type(value) in _JSON_LEAVES or isinstance(value, str | PurePath | Tensor)


def _tagged(value: Any) -> tuple[str, list[Any]] | None:
    if isinstance(value, dict) and not all(isinstance(key, str) and not key.startswith("__") for key in value):
        return "__pairs__", [list(pair) for pair in value.items()]
    if isinstance(value, tuple | set):
        return "__tuple__" if isinstance(value, tuple) else "__set__", list(value)
    if isinstance(value, deque):
        return "__deque__", [list(value), value.maxlen]
    if isinstance(value, np.number | np.bool_):
        return "__scalar__", [value.dtype.name, value.item()]
    if isinstance(value, PurePath):
        return "__path__", [str(value)]
    return ("__tensor__", [value.numpy()]) if isinstance(value, Tensor) else None


def pack(writer: Writer, value: Any) -> Any:
    """Its JSON. Arrays go into the file."""
    if type(value) in _JSON_LEAVES:  # First, since the states of random generators hold thousands.
        return value
    if tagged := _tagged(value):
        tag, arguments = tagged
        return {tag: pack(writer, arguments)}
    if isinstance(value, dict):
        return {key: pack(writer, item) for key, item in value.items()}
    if isinstance(value, list):
        return [pack(writer, item) for item in value]
    if not isinstance(value, np.ndarray):
        return value.item() if isinstance(value, np.generic) else value
    group = own_group.section(writer, "progress")
    name = str(len(group))
    writer.put(group, name, value)
    return {_ARRAY: name, "bfloat16": value.dtype == dtypes.NUMPY["bfloat16"]}


def unpack(reader: Reader, value: Any) -> Any:
    if isinstance(value, list):
        return [unpack(reader, item) for item in value]
    if not isinstance(value, dict):
        return value
    if tag := next((key for key in value if key in _MAKERS), None):
        return _MAKERS[tag](*unpack(reader, value[tag]))
    if _ARRAY not in value:
        return {key: unpack(reader, item) for key, item in value.items()}
    array = reader.array(own_group.section(reader, "progress")[value[_ARRAY]])
    return array.astype(dtypes.NUMPY["bfloat16"]) if value["bfloat16"] else array
