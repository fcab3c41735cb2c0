"""All the state of a run, for `BackupAndRestore`: a weights file that also says how far training has come."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mila import atomic
from mila.graph import meetings
from mila.layers import Layer
from mila.layers.weights import Weights
from mila.optimizers import Optimizer
from mila.random import seeds
from mila.saving import loader, source, writing
from mila.saving.containers import hdf5, notation, own_group, shard_files
from mila.saving.containers.own_group import Manifest
from mila.saving.containers.shard_files import Listing, Written
from mila.saving.places import PathLike
from mila.saving.state import optimizers, paths


def prepare(model: Layer, folder: Path) -> Written | None:
    """What all ranks do before rank 0 calls `write`. If variables are sharded, each writes its own shards."""
    optimizers.drop_idle_slots(model)
    if meetings.mode is None:
        return None
    variables = list(model.weights)
    for optimizer in paths.of_type(model, Optimizer):
        variables += [*optimizer.variables, *optimizer.mila_state.extras().values()]
    return shard_files.write(dict.fromkeys(v.shard for v in variables if v.shard is not None), folder)


def write(model: Layer, path: PathLike, progress: dict[str, Any], shards: Written | None = None) -> None:
    """`progress` must be storable."""
    with atomic.replacing(Path(path)) as stream, hdf5.writing(stream) as writer:
        listing = None
        if shards is not None:
            listing, writer.offsets = shards
        for place, owner in paths.walk(model).items():
            states = Weights.of(owner).carried if isinstance(owner, Layer) else []
            for index, state in enumerate(states):
                writer.put(own_group.section(writer, f"states/{place}"), str(index), state.numpy())
        writing.write_weights(writer, model, Manifest(progress=notation.pack(writer, progress), shards=listing))


def sweep(folder: Path, backups: Iterable[Path]) -> None:
    """Deletes the shards that belong to none of these backups, unless one of them cannot be read."""
    if any(folder.glob("shards-*")):
        with suppress(ValueError, OSError):
            listings = [_shards_of(path) for path in backups if path.exists()]
            shard_files.delete_others(folder, filter(None, listings))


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


def resume_random_state(model: Layer) -> None:
    """Once after a load, puts the global generators where they were when the model was saved."""
    if (state := loader.random_states.pop(model, None)) is not None:
        seeds.set_state(state)


def _progress(file: source.Source) -> dict[str, Any]:
    if file.manifest is None or file.manifest.progress is None:
        raise ValueError("It is not a backup that mila made. Move it away, or choose another folder.")
    return dict(notation.unpack(file.reader, file.manifest.progress))
