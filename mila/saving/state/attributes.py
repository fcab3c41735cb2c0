"""Plain data in the attributes of users' layers, such as a changed setting or a table that `build` drew at random."""

import copy
import dataclasses
import hashlib
from argparse import Namespace
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from mila import tree
from mila.graph import Tensor
from mila.layers import Layer
from mila.saving.configs import Config, mentions, values
from mila.saving.containers import own_group
from mila.saving.containers.hdf5 import Array, Reader, Writer
from mila.saving.state import paths
from mila.saving.state.paths import Owners


def write(writer: Writer, owners: Owners) -> dict[str, Config]:
    """By path and name. Only what the model's code reads is kept, and not results or secrets that it merely holds."""
    layers = paths.layers_among(owners)
    used = {name for layer in layers.values() for name in mentions.of(layer).read}

    def put(value: Any) -> Config:
        if _is_record(value):
            return {"fields": {name: values.encode(item, put) for name, item in vars(value).items() if name in used}}
        array, group = _array_of(value), own_group.section(writer, "attributes")
        name = hashlib.sha256(repr((array.shape, array.dtype)).encode() + array.tobytes()).hexdigest()[:32]
        if name not in group:
            is_numpys = issubclass(array.dtype.type, np.number | np.bool_)  # HDF5 lacks the dtypes of `ml_dtypes`.
            writer.put(group, name, array if is_numpys else array.astype("float32"))
        return {"stored": [values.kind_of(value), array.dtype.name, name]}

    found: dict[str, Config] = {}
    for path, layer in layers.items():
        for name in sorted(mentions.of(layer).own & used & vars(layer).keys()):
            with suppress(TypeError):
                _identity(vars(layer)[name])  # So that no array is written for a value that is only partly plain.
                found.setdefault(path, {})[name] = values.encode(vars(layer)[name], put)
    return found


def _is_record(value: Any) -> bool:
    is_dataclass = dataclasses.is_dataclass(value) and hasattr(value, "__dict__") and not isinstance(value, type)
    return is_dataclass or isinstance(value, SimpleNamespace | Namespace)


def _array_of(value: Any) -> Array:
    if isinstance(value, Tensor) and value.trace is None and value.variable is None:
        return value.numpy()
    if isinstance(value, np.inexact):
        return np.asarray(value)
    if type(value) is np.ndarray and value.dtype.kind not in "OSUTMm" and value.dtype.type is not np.void:
        return value
    raise TypeError(f"{type(value).__name__} is not plain data.")


def read(reader: Reader, layer: Layer, stored: Config) -> dict[str, Any]:
    """The stored attributes that the layer has otherwise."""

    def get(present: Any, kind: str, content: Any) -> Any:
        if kind == "fields":
            if not _is_record(present):
                raise TypeError("Only a record that the layer has can take stored fields.")
            record = copy.copy(present)
            vars(record).update({name: decoded(item, vars(present).get(name)) for name, item in content.items()})
            return record
        kind, dtype, name = content
        array = reader.array(own_group.section(reader, "attributes")[name])
        return values.as_kind(kind, array.astype(dtype, copy=False))

    def decoded(data: Any, present: Any) -> Any:
        return values.decode(data, partial(get, present))

    found = {}
    for name in stored.keys() & mentions.of(layer).own:
        with suppress(TypeError):
            found[name] = decoded(stored[name], vars(layer).get(name))
            if name in vars(layer) and _identity(found[name]) == _identity(vars(layer)[name]):
                del found[name]
    return found


def drawn_anew(layer: Layer, differing: dict[str, Any]) -> dict[str, Any]:
    """For a layer that the user made: its random arrays, if nothing but the values of arrays differs.

    Such arrays belong with the weights that were trained on them. All else is as the user's code says.
    """
    for name, value in differing.items():
        shapes = _shapes(value)
        if None in shapes or shapes != _shapes(vars(layer).get(name)):
            return {}
    return differing if mentions.of(layer).draws else {}


def _shapes(value: Any) -> list[tuple[int, ...] | None]:
    """None for each leaf that is no array with an axis."""
    return [x.shape if isinstance(x, Tensor | np.ndarray) and x.shape else None for x in tree.leaves_as_given(value)]


def _identity(value: Any) -> Any:
    """Equal for equal data. Raises `TypeError` for what is not plain data."""

    def other(leaf: Any) -> Any:
        if _is_record(leaf):
            return _identity(vars(leaf))
        array = _array_of(leaf)
        return [array.shape, array.dtype, array.tobytes()]

    return values.encode(value, other)
