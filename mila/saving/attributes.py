"""Plain data in the attributes of users' layers, such as a changed setting or a table that `build` drew at random."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from mila.graph.tensor import Tensor
from mila.layers import Layer
from mila.saving import mentions, own_group, values
from mila.saving.configs import Config
from mila.saving.hdf5 import Reader, Writer
from mila.saving.paths import Owner


def write(writer: Writer, owners: Mapping[str, Owner]) -> dict[str, Config]:
    """By path and name. Only what the model's code reads is kept, and not results or secrets that it merely holds."""
    layers = {path: owner for path, owner in owners.items() if isinstance(owner, Layer)}
    read = {name for layer in layers.values() for name in mentions.of(layer).read}

    def put(value: Any) -> Config:
        array, group = _array_of(value), own_group.section(writer, "attributes")
        name = hashlib.sha256(repr((array.shape, array.dtype)).encode() + array.tobytes()).hexdigest()[:32]
        if name not in group:
            writer.put(group, name, array)
        return {"stored": [values.kind_of(value), array.dtype.name, name]}

    found: dict[str, Config] = {}
    for path, layer in layers.items():
        for name in sorted(mentions.of(layer).own & read & vars(layer).keys()):
            with suppress(TypeError):
                values.encode(vars(layer)[name], _array_of)
                found.setdefault(path, {})[name] = values.encode(vars(layer)[name], put)
    return found


def _array_of(value: Any) -> Any:
    if isinstance(value, Tensor) and value.trace is None and value.variable is None:
        return value.numpy()
    if type(value) is np.ndarray and value.dtype.kind not in "OSUMm" and not value.dtype.names:
        return value
    raise TypeError(f"{type(value).__name__} is not plain data.")


def read(reader: Reader, layer: Layer, stored: Config) -> dict[str, Any]:
    """The stored attributes that the layer has otherwise."""

    def get(kind: str, content: Any) -> Any:
        kind, dtype, name = content
        array = reader.array(own_group.section(reader, "attributes")[name])
        return values.as_kind(kind, array.astype(dtype) if dtype == "bfloat16" else array)

    found = {name: values.decode(stored[name], get) for name in stored.keys() & mentions.of(layer).own}
    missing = object()
    return {name: value for name, value in found.items() if not _is_same(value, vars(layer).get(name, missing))}


def drawn_anew(layer: Layer, differing: dict[str, Any]) -> dict[str, Any]:
    """For a layer that the user made: its random arrays, if nothing but the values of arrays differs.

    Such arrays belong with the weights that were trained on them. All else is as the user's code says.
    """
    for name, value in differing.items():
        mine, theirs = list(_leaves(vars(layer).get(name))), list(_leaves(value))
        if list(map(_shape_of, mine)) != list(map(_shape_of, theirs)) or None in map(_shape_of, theirs):
            return {}
    return differing if mentions.of(layer).draws else {}


def _shape_of(value: Any) -> Any:
    return value.shape if isinstance(value, Tensor | np.ndarray) and value.shape else None


def _leaves(value: Any) -> Iterable[Any]:
    items = value.values() if isinstance(value, dict) else value
    return (leaf for item in items for leaf in _leaves(item)) if isinstance(value, dict | list | tuple) else [value]


def _is_same(stored: Any, present: Any) -> bool:
    def as_bytes(value: Any) -> Any:
        array = _array_of(value)
        return [array.shape, array.dtype, array.tobytes()]

    with suppress(TypeError):
        return bool(values.encode(stored, as_bytes) == values.encode(present, as_bytes))
    return False
