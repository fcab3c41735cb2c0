"""Saves models in the three formats."""

import json
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import numpy as np

from mila import checks, naming
from mila.layers import Layer
from mila.layers.building import Builder
from mila.layers.freezing import as_before
from mila.layers.tracking import Tracker
from mila.optimizers import Optimizer
from mila.random import SeedGenerator, seeds
from mila.saving import configs, places
from mila.saving.configs import Config
from mila.saving.containers import archive, hdf5, own_group, weight_shards
from mila.saving.containers.hdf5 import Writer
from mila.saving.containers.own_group import Manifest
from mila.saving.layouts import by_attribute, by_layer
from mila.saving.places import Place
from mila.saving.scores import ancestry, being_saved
from mila.saving.serialization import serialize_keras_object
from mila.saving.state import adapters, assets, attributes, optimizers, paths, quantized
from mila.saving.state.paths import Owner, Owners
from mila.saving.state.restoration import overrides_loading

_BY_LAYER = (".h5", ".hdf5")
_MODEL_SUFFIXES = (".keras", *_BY_LAYER)
_GIB = 2**30


def save_model(
    model: Layer, filepath: Place, overwrite: bool = True, zipped: bool | None = None, include_optimizer: bool = True
) -> None:
    """Saves a model's architecture, weights and optimizer to a `.keras` or `.h5` file, which Keras 3 also opens.

    The file is replaced in one step, so a failed save leaves the previous one. `filepath` may be a binary file object,
    or with `zipped=False` a folder.
    """
    as_folder = zipped is not None and not zipped
    is_h5 = not as_folder and places.name_of(places.local(filepath)).lower().endswith(_BY_LAYER)
    optimizers.drop_idle_slots(model)

    def write() -> None:
        with as_before(model) if is_h5 else nullcontext():  # In `.h5`, the config gives the order of weights.
            config = configs.describe(model, compiled=include_optimizer)
        owners = paths.walk(model) if include_optimizer else paths.layers_among(paths.walk(model))
        manifest = Manifest(arguments=configs.take_own_arguments(config) + quantized.tell_keras(config, model))
        files = assets.collect(owners)
        if is_h5:
            with places.replacing(filepath, _MODEL_SUFFIXES, overwrite) as stream, hdf5.writing(stream) as writer:
                manifest.arguments += adapters.take_arguments(config, model)
                manifest.orders = _write_by_layer(writer, model, config, owners)
                _write_own_group(writer, model, owners, manifest, files)
        else:
            container = _folder if as_folder else _zip
            with container(filepath, overwrite, config, files) as stream, hdf5.writing(stream) as writer:
                by_attribute.write(writer, writer.root, owners)
                _write_own_group(writer, model, owners, manifest, {})

    places.run_save("calling `save`", filepath, write)


@contextmanager
def _zip(filepath: Place, overwrite: bool, config: Config, files: Mapping[str, bytes]) -> Iterator[IO[bytes]]:
    with places.replacing(filepath, _MODEL_SUFFIXES, overwrite) as file, archive.writing(file, config, files) as stream:
        yield stream


@contextmanager
def _folder(filepath: Place, overwrite: bool, config: Config, files: Mapping[str, bytes]) -> Iterator[IO[bytes]]:
    path = places.local(filepath)
    if not isinstance(path, Path) or path.name.lower().endswith(_MODEL_SUFFIXES):
        raise ValueError(f"With `zipped=False`, a model is saved as a folder, but '{filepath}' names a file.")
    with archive.writing_folder(places.destination(path, ("",), overwrite), config, files) as stream:
        yield stream


def save_weights(
    model: Layer,
    filepath: Place,
    overwrite: bool = True,
    max_shard_size: float | None = None,
    objects_to_skip: Iterable[Owner] | None = None,
) -> None:
    """Saves a model's weights and optimizer state to a `.weights.h5` file, which is replaced in one step.

    With `max_shard_size`, in GiB, it is cut into shards that a `.weights.json` file lists. `objects_to_skip` are layers
    and optimizers to leave out.
    """
    skipped = paths.within(objects_to_skip)
    optimizers.drop_idle_slots(model)

    def write() -> None:
        require_built(model, "save")
        with _weights_writer(filepath, overwrite, max_shard_size) as writer:
            write_weights(writer, model, Manifest(), skipped)

    places.run_save("calling `save_weights`", filepath, write)


@contextmanager
def _weights_writer(filepath: Place, overwrite: bool, max_shard_size: float | None) -> Iterator[Writer]:
    if max_shard_size is None:
        with places.replacing(filepath, (".weights.h5",), overwrite) as stream, hdf5.writing(stream) as writer:
            yield writer
        return
    limit = checks.number("save_weights", "max_shard_size", max_shard_size, "(0, inf]") * _GIB
    if not isinstance(path := places.local(filepath), Path):
        raise ValueError("Shards are several files, so `max_shard_size` needs a path that ends in .weights.json.")
    if path.name.endswith(".weights.h5") and not path.exists():  # One that exists would later be loaded instead.
        path = path.with_suffix(".json")
        warnings.warn(f"Sharded weights are listed in a JSON file. Load them from '{path}'.", stacklevel=2)
    index = places.destination(path, (weight_shards.SUFFIX,), overwrite)
    with weight_shards.writing(index, limit, overwrite) as writer:
        yield writer


def require_built(model: Layer, verb: str) -> None:
    if not model.built and not model.weights:
        who = naming.owner(model)
        raise ValueError(f"{who} is not built, so it has no weights to {verb}. Call it, or its `build`, first.")


def require_storable(model: Layer) -> None:
    """Raises what `save_model` would about the model's architecture."""
    configs.describe(model, compiled=True)


def model_to_json(model: Layer, **options: Any) -> str:
    return json.dumps(serialize_keras_object(model) | {own_group.JSON_KEY: own_group.FORMAT_VERSION}, **options)


def write_weights(writer: Writer, model: Layer, manifest: Manifest, skipped: Collection[Owner] = ()) -> None:
    owners = {path: owner for path, owner in paths.walk(model).items() if owner not in skipped}
    by_attribute.write(writer, writer.root, owners)
    _write_own_group(writer, model, owners, manifest, assets.collect(owners))


def _write_by_layer(writer: Writer, model: Layer, config: Config, owners: Owners) -> dict[str, list[int]]:
    """The layout has room for plain weights and one optimizer. Other state goes to mila's own group."""
    root, weights = writer.root, writer.root.create_group("model_weights")
    for group in (root, weights):
        group.attrs.update(keras_version=np.bytes_(configs.KERAS_VERSION), backend=np.bytes_("mila"))
    compile_config = config.pop("compile_config", None)
    config["class_name"] = config["registered_name"] or config["class_name"]
    if config["class_name"] == "Sequential":
        for entry in config["config"]["layers"][:1]:
            del entry["module"]  # Only then does Keras build the stack.
    root.attrs["model_config"] = np.bytes_(json.dumps(config))
    if compile_config is not None:
        compile_config["optimizer_config"] = compile_config.pop("optimizer", None)
        root.attrs["training_config"] = np.bytes_(json.dumps(compile_config))
    if isinstance(optimizer := owners.get("optimizer"), Optimizer):
        by_layer.write_variables(writer, root.create_group("optimizer_weights"), optimizer.variables)
    others = {path: owner for path, owner in owners.items() if not _has_room_in_h5(path, owner)}
    by_attribute.write(writer, own_group.section(writer, "objects"), others)
    return by_layer.write(writer, weights, model)


def _has_room_in_h5(path: str, owner: Owner) -> bool:
    return not overrides_loading(owner) if isinstance(owner, Layer) else path.partition("/")[0] == "optimizer"


def _write_own_group(
    writer: Writer, model: Layer, owners: Owners, manifest: Manifest, files: Mapping[str, bytes]
) -> None:
    manifest.frozen = [place for place, weight in enumerate(model.weights) if not weight.trainable]
    manifest.attributes = attributes.write(writer, owners)
    manifest.lora, manifest.quantized = adapters.layout_of(owners), quantized.layout_of(owners)
    adapters.write(writer, owners)
    manifest.random_state = seeds.get_state()
    if score := being_saved.get():
        manifest.score = asdict(score)
        ancestry[model] = score
    for path, owner in owners.items():
        if isinstance(owner, Layer) and (columns := Builder.of(owner).columns):
            manifest.columns[path] = columns
        if isinstance(owner, Optimizer):
            manifest.optimizers[path] = optimizers.describe(owner, model)
            for name, variable in owner.mila_state.extras().items():
                writer.put_variable(own_group.section(writer, f"optimizers/{path}"), name, variable)
        elif generators := Tracker.of(owner).of_type(SeedGenerator):
            manifest.seeds[path] = [int(generator.state) for generator in generators]
    own_group.write(writer, manifest, files)
