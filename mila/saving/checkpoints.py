"""All the state of a run, for `BackupAndRestore`: a weights file that also says how far training has come."""

from pathlib import Path
from typing import Any

import numpy as np

from mila import dtypes
from mila.layers import Layer
from mila.random import seeds
from mila.saving import atomic, hdf5, loader, own_group, paths, source, writing
from mila.saving.hdf5 import Reader, Writer
from mila.saving.own_group import Manifest
from mila.saving.writing import PathLike

_ARRAY, _PAIRS = "__array__", "__pairs__"


def write(model: Layer, path: PathLike, progress: dict[str, Any]) -> None:
    """`progress` nests JSON values and NumPy arrays."""
    with atomic.replacing(Path(path)) as stream, hdf5.writing(stream) as writer:
        for place, owner in paths.walk(model).items():
            for index, state in enumerate(owner._state_variables if isinstance(owner, Layer) else ()):
                writer.put(own_group.section(writer, f"states/{place}"), str(index), state.numpy())
        writing.write_weights(writer, model, Manifest(progress=_pack(writer, progress)))


def read(model: Layer, path: PathLike) -> dict[str, Any]:
    """Restores the built model, its optimizer and the global random state, and returns `progress`."""
    with source.opened(Path(path)) as file:
        if file.manifest is None or file.manifest.progress is None:
            raise ValueError("It is not a backup that mila made. Move it away, or choose another folder.")
        progress: dict[str, Any] = _unpack(file.reader, file.manifest.progress)
        loader.Loader(file, model, loader.Purpose.CHECKPOINT).load()
        resume_random_state(model)
    return progress


def resume_random_state(model: Layer) -> None:
    """Once after a load, puts the global generators where they were when the model was saved."""
    if (state := loader.random_states.pop(model, None)) is not None:
        seeds.set_state(state)


def _pack(writer: Writer, value: Any) -> Any:
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        return {_PAIRS: _pack(writer, list(value.items()))}
    if isinstance(value, dict):
        return {key: _pack(writer, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_pack(writer, item) for item in value]
    if not isinstance(value, np.ndarray):
        return value.item() if isinstance(value, np.generic) else value
    group = own_group.section(writer, "progress")
    name = str(len(group))
    writer.put(group, name, value)
    return {_ARRAY: name, "bfloat16": value.dtype == dtypes.NUMPY["bfloat16"]}


def _unpack(reader: Reader, value: Any) -> Any:
    if isinstance(value, list):
        return [_unpack(reader, item) for item in value]
    if not isinstance(value, dict):
        return value
    if _PAIRS in value:
        return {tuple(key) if isinstance(key, list) else key: item for key, item in _unpack(reader, value[_PAIRS])}
    if _ARRAY not in value:
        return {key: _unpack(reader, item) for key, item in value.items()}
    array = reader.array(own_group.section(reader, "progress")[value[_ARRAY]])
    return array.astype(dtypes.NUMPY["bfloat16"]) if value["bfloat16"] else array
