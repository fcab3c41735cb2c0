"""Saves models in the three formats."""

import json
import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from mila import atomic, checks, naming
from mila.graph import meetings
from mila.layers import Layer
from mila.layers.building import Builder
from mila.layers.freezing import as_before
from mila.layers.tracking import Tracker
from mila.optimizers import Optimizer
from mila.random import SeedGenerator, seeds
from mila.saving import (
    adapters,
    archive,
    assets,
    attributes,
    by_attribute,
    by_layer,
    configs,
    hdf5,
    optimizers,
    own_group,
    paths,
    quantized,
)
from mila.saving.hdf5 import Writer
from mila.saving.legacy import CURRENT
from mila.saving.own_group import Manifest
from mila.saving.paths import Owners
from mila.saving.restoration import overrides_loading
from mila.saving.scores import ancestry, being_saved
from mila.saving.serialization import serialize_keras_object

PathLike: TypeAlias = str | os.PathLike[str]


def save_model(
    model: Layer, filepath: PathLike, overwrite: bool = True, zipped: bool | None = None, include_optimizer: bool = True
) -> None:
    """Saves a model's architecture, weights and optimizer to a `.keras` or `.h5` file, which Keras 3 also opens.

    The file is replaced in one step, so a failed save leaves the previous one.
    """
    checks.one_of("save_model", "zipped", zipped, (None, True))
    optimizers.drop_idle_slots(model)
    _write_model(model, filepath, overwrite, include_optimizer)


@meetings.on_first("calling `save`")
def _write_model(model: Layer, filepath: PathLike, overwrite: bool, include_optimizer: bool) -> None:
    path = destination(filepath, (".keras", ".h5", ".hdf5"), overwrite)
    is_archive = path.name.lower().endswith(".keras")
    with nullcontext() if is_archive else as_before(model):  # In `.h5`, the order of weights follows from the config.
        config = configs.describe(model, compiled=include_optimizer)
    owners = {p: owner for p, owner in paths.walk(model).items() if include_optimizer or isinstance(owner, Layer)}
    manifest, files = Manifest(arguments=configs.take_own_arguments(config)), assets.collect(owners)
    manifest.arguments += quantized.tell_keras(config, model)
    with atomic.replacing(path) as stream:
        if is_archive:
            with archive.writing(stream, config, files) as member, hdf5.writing(member) as writer:
                by_attribute.write(writer, writer.root, owners)
                _write_own_group(writer, model, owners, manifest, {})
        else:
            with hdf5.writing(stream) as writer:
                manifest.arguments += adapters.take_arguments(config, model)
                manifest.orders = _write_by_layer(writer, model, config, owners)
                _write_own_group(writer, model, owners, manifest, files)


def save_weights(model: Layer, filepath: PathLike, overwrite: bool = True, max_shard_size: None = None) -> None:
    """Saves a model's weights and optimizer state to a `.weights.h5` file, which is replaced in one step."""
    checks.unsupported("save_weights", max_shard_size=max_shard_size)
    optimizers.drop_idle_slots(model)
    _write_weights_file(model, filepath, overwrite)


@meetings.on_first("calling `save_weights`")
def _write_weights_file(model: Layer, filepath: PathLike, overwrite: bool) -> None:
    path = destination(filepath, (".weights.h5",), overwrite)
    require_built(model, "save")
    with atomic.replacing(path) as stream, hdf5.writing(stream) as writer:
        write_weights(writer, model, Manifest())


def require_built(model: Layer, verb: str) -> None:
    if not model.built and not model.weights:
        who = naming.owner(model)
        raise ValueError(f"{who} is not built, so it has no weights to {verb}. Call it, or its `build`, first.")


def require_storable(model: Layer) -> None:
    """Raises what `save_model` would about the model's architecture."""
    configs.describe(model, compiled=True)


def model_to_json(model: Layer, **options: Any) -> str:
    return json.dumps(serialize_keras_object(model) | {own_group.JSON_KEY: own_group.FORMAT_VERSION}, **options)


def write_weights(writer: Writer, model: Layer, manifest: Manifest) -> None:
    owners = paths.walk(model)
    by_attribute.write(writer, writer.root, owners)
    _write_own_group(writer, model, owners, manifest, assets.collect(owners))


def destination(filepath: PathLike, suffixes: tuple[str, ...], overwrite: bool) -> Path:
    path = Path(filepath)
    if not path.name.lower().endswith(suffixes):
        raise ValueError(f"Cannot save to '{path}': the name must end in {' or '.join(suffixes)}.")
    if not overwrite and path.exists():
        raise FileExistsError(f"'{path}' exists. Choose another name, or pass `overwrite=True`.")
    return path


def _write_by_layer(writer: Writer, model: Layer, config: configs.Config, owners: Owners) -> dict[str, list[int]]:
    """The layout has room for plain weights and one optimizer. Other state goes to mila's own group."""
    root, weights = writer.root, writer.root.create_group("model_weights")
    for group in (root, weights):
        group.attrs.update(keras_version=np.bytes_(CURRENT), backend=np.bytes_("mila"))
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
    others = {
        path: owner
        for path, owner in owners.items()
        if (overrides_loading(owner) if isinstance(owner, Layer) else path.partition("/")[0] != "optimizer")
    }
    by_attribute.write(writer, own_group.section(writer, "objects"), others)
    return by_layer.write(writer, weights, model)


def _write_own_group(
    writer: Writer, model: Layer, owners: Owners, manifest: Manifest, files: Mapping[str, bytes]
) -> None:
    manifest.frozen = [place for place, weight in enumerate(model.weights) if not weight.trainable]
    manifest.attributes = attributes.write(writer, owners)
    manifest.lora, manifest.quantized = adapters.layout_of(owners), quantized.layout_of(owners)
    adapters.write(writer, owners)
    manifest.random_state = seeds.get_state()
    if score := being_saved.get():
        manifest.score, ancestry[model] = asdict(score), score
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
