"""All the state of a run, for `BackupAndRestore`: a weights file that also says how far training has come."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from mila import atomic, dtypes
from mila.graph import Tensor, meetings
from mila.layers import Layer
from mila.layers.weights import Weights
from mila.optimizers import Optimizer
from mila.random import seeds
from mila.saving import loader, source, writing
from mila.saving.containers import hdf5, own_group, shard_files
from mila.saving.containers.hdf5 import Reader, Writer
from mila.saving.containers.own_group import Manifest
from mila.saving.containers.shard_files import Listing, Written
from mila.saving.places import PathLike
from mila.saving.state import optimizers, paths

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
_DEEPEST = 32


def prepare(model: Layer, folder: Path) -> Written | None:
    """What all ranks do before rank 0 calls `write`. If variables are sharded, each writes its own shards."""
    optimizers.drop_idle_slots(model)
    if meetings.mode is None:
        return None
    variables = list(model.weights)
    for owner in paths.walk(model).values():
        if isinstance(owner, Optimizer):
            variables += [*owner.variables, *owner.mila_state.extras().values()]
    return shard_files.write(dict.fromkeys(v.shard for v in variables if v.shard is not None), folder)


def write(model: Layer, path: PathLike, progress: dict[str, Any], shards: Written | None = None) -> None:
    """`progress` must be storable."""
    with atomic.replacing(Path(path)) as stream, hdf5.writing(stream) as writer:
        listing, writer.offsets = shards or (None, {})
        for place, owner in paths.walk(model).items():
            states = Weights.of(owner).carried if isinstance(owner, Layer) else []
            for index, state in enumerate(states):
                writer.put(own_group.section(writer, f"states/{place}"), str(index), state.numpy())
        writing.write_weights(writer, model, Manifest(progress=_pack(writer, progress), shards=listing))


def sweep(folder: Path, backups: Iterable[Path]) -> None:
    """Deletes the shards that belong to none of these backups, unless one of them cannot be read."""
    if any(folder.glob("shards-*")):
        with suppress(ValueError, OSError):
            shard_files.delete_others(folder, filter(None, (_shards_of(path) for path in backups if path.exists())))


def _shards_of(path: Path) -> Listing | None:
    with source.opened(path) as file:
        return None if file.manifest is None else file.manifest.shards


def read(model: Layer, path: PathLike) -> dict[str, Any]:
    """Restores the built model, its optimizer and the global random state, and returns `progress`."""
    with source.opened(Path(path)) as file:
        progress = _progress(file)
        loader.Loader(file, model, loader.Purpose.CHECKPOINT).load()
        resume_random_state(model)
    return progress


def progress_in(path: PathLike) -> dict[str, Any]:
    """`read` without a change to anything."""
    with source.opened(Path(path)) as file:
        return _progress(file)


def is_storable(value: Any, depth: int = 0) -> bool:
    """Whether it is made of numbers, strings, paths, arrays and tensors in Python's containers."""
    if isinstance(value, dict | list) or type(value) in (tuple, set, deque):
        items = value.items() if isinstance(value, dict) else value
        return depth < _DEEPEST and all(is_storable(item, depth + 1) for item in items)
    if type(value) is np.ndarray or isinstance(value, np.number | np.bool_):
        return value.dtype in dtypes.NUMPY.values()
    return type(value) in (type(None), bool, int, float) or isinstance(value, str | PurePath | Tensor)


def resume_random_state(model: Layer) -> None:
    """Once after a load, puts the global generators where they were when the model was saved."""
    if (state := loader.random_states.pop(model, None)) is not None:
        seeds.set_state(state)


def _progress(file: source.Source) -> dict[str, Any]:
    if file.manifest is None or file.manifest.progress is None:
        raise ValueError("It is not a backup that mila made. Move it away, or choose another folder.")
    return dict(_unpack(file.reader, file.manifest.progress))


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


def _pack(writer: Writer, value: Any) -> Any:
    if tagged := _tagged(value):
        return {tagged[0]: _pack(writer, tagged[1])}
    if isinstance(value, dict):
        return {key: _pack(writer, item) for key, item in value.items()}
    if isinstance(value, list):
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
    if tag := next((key for key in value if key in _MAKERS), None):
        return _MAKERS[tag](*_unpack(reader, value[tag]))
    if _ARRAY not in value:
        return {key: _unpack(reader, item) for key, item in value.items()}
    array = reader.array(own_group.section(reader, "progress")[value[_ARRAY]])
    return array.astype(dtypes.NUMPY["bfloat16"]) if value["bfloat16"] else array
