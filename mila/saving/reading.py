"""Loads models and weights."""

import weakref
from collections.abc import Mapping
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mila import registry
from mila.graph.variable import Variable
from mila.layers import Layer
from mila.optimizers import Optimizer
from mila.random import SeedGenerator
from mila.saving import assets, by_attribute, by_layer, configs, legacy, limits, optimizers, own_group, paths
from mila.saving.by_layer import Named
from mila.saving.configs import Config
from mila.saving.paths import Owner
from mila.saving.restoration import Restoration, overrides_loading
from mila.saving.source import Source, explain, opened
from mila.saving.writing import PathLike

random_states: weakref.WeakKeyDictionary[Layer, Config] = weakref.WeakKeyDictionary()
"""The global random state in the file that each model was last loaded from."""


class Purpose(Enum):
    MODEL = auto()
    """The model was made from this file."""
    WEIGHTS = auto()
    """The model is the user's, and may be meant for other training."""
    CHECKPOINT = auto()
    """The model is the user's, and must go on exactly."""


def load_model(
    filepath: PathLike, custom_objects: dict[str, Any] | None = None, compile: bool = True, safe_mode: bool = True
) -> Any:
    """Opens a `.keras` or `.h5` file of mila or of Keras 1, 2 or 3, on the current device, with its optimizer state.

    It can name only built-in or registered classes and `custom_objects`. Whatever `safe_mode` is, it runs no code.
    """
    with opened(Path(filepath)) as source, registry.custom_object_scope(custom_objects):
        config = source.config()
        compiling = config.pop("compile_config", None)
        with registry.reading_file(limits.variable_allowance(source.reader.array_bytes)):
            model = _make(config, source.version)
            if source.manifest is not None:
                frozen = set(source.manifest.frozen)
                for place, weight in enumerate(model.weights):
                    weight.trainable = place not in frozen
            if compile and compiling:
                _compile(model, compiling, source.version)
        restore(source, model, Purpose.MODEL)
    return model


def model_from_json(json_string: str, custom_objects: dict[str, Any] | None = None) -> Any:
    """Makes a model with fresh weights from what `to_json` gave, in mila or in Keras 1, 2 or 3."""
    config = configs.parse(json_string)
    with registry.custom_object_scope(custom_objects):
        return _make(config, legacy.parse_version(config.get("keras_version", legacy.CURRENT)))


def load_weights(model: Any, filepath: PathLike, skip_mismatch: bool = False, by_name: bool = False) -> None:
    """Sets a built model's weights from a file of any format. If one does not fit, none is changed.

    `skip_mismatch` passes over layers that do not fit. `by_name` pairs layers by name, in the layout of `.h5`.
    """
    if not model.built and not model.weights:
        raise ValueError(f"{model._owner} is not built, so it has no weights to load. Call it, or its `build`, first.")
    with opened(Path(filepath)) as source:
        if by_name and source.layer_groups is None:
            raise ValueError("`by_name` needs a file in the layout of `.h5`. Use `skip_mismatch=True` alone.")
        restore(source, model, Purpose.WEIGHTS, skip_mismatch, by_name)


def _make(config: Config, version: legacy.Version) -> Any:
    model = registry.deserialize(legacy.upgrade_model(config, version), "layers")
    if not isinstance(model, Layer):
        raise ValueError("Its config does not describe a model.")
    return model


def _compile(model: Any, config: Config, version: legacy.Version) -> None:
    try:
        if version < (3,):
            config = legacy.upgrade_compile_config(config, len(getattr(model, "outputs", None) or [model]))
        model.compile_from_config(config)
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"{explain(error)} With `compile=False`, it loads without its loss and optimizer.") from error


def restore(source: Source, model: Layer, purpose: Purpose, skip_mismatch: bool = False, by_name: bool = False) -> None:
    reader, manifest = source.reader, source.manifest
    restoration = Restoration(str(source.path), skip_mismatch)
    names: dict[Variable, str] = {}
    states: dict[str, Named] = {}
    if source.layer_groups is None:
        stores = by_attribute.Stores(reader, reader.root)
        owners = paths.walk(model, stores.exists)
        by_attribute.read_layers(stores, model, owners, restoration)
    else:
        groups = by_layer.read_groups(reader, source.layer_groups, source.version[0])
        orders = None if manifest is None else manifest.orders
        names = by_layer.read_layers(groups, orders, model, restoration, by_name, purpose is Purpose.MODEL)
        stores = by_attribute.Stores(reader, own_group.section(reader, "objects"))
        owners = paths.walk(model) if restoration.complete else {}
        for path, owner in owners.items():
            if isinstance(owner, Layer) and overrides_loading(owner) and (store := stores.take(path)):
                restoration.call(owner, partial(owner.load_own_variables, store))
        if "optimizer_weights" in reader.root and "optimizer" in owners and purpose is Purpose.MODEL:
            states["optimizer"] = by_layer.read_variables(reader, reader.root["optimizer_weights"])
    assets.read(source.assets, owners, restoration)
    if restoration.complete:
        _read_seeds(source, owners, restoration)
        for path, owner in owners.items():
            if isinstance(owner, Optimizer) and not path.endswith("/inner_optimizer"):
                stored = states.get(path) or [("iteration", a) for a in by_attribute.numbered(stores.take(path))]
                _read_optimizer(source, model, path, owner, stored, names, restoration, purpose)
    restoration.commit()
    if manifest is not None and manifest.random_state is not None:
        random_states[model] = manifest.random_state


def _read_seeds(source: Source, owners: Mapping[str, Owner], restoration: Restoration) -> None:
    for path, counts in source.manifest.seeds.items() if source.manifest else ():
        if isinstance(layer := owners.get(path), Layer):
            for generator, count in zip(layer._tracker.of_type(SeedGenerator), counts, strict=False):
                restoration.set([generator.state], [np.asarray(count, "int64")])


def _read_optimizer(
    source: Source,
    model: Layer,
    path: str,
    optimizer: Optimizer,
    stored: Named,
    names: Mapping[Variable, str],
    restoration: Restoration,
    purpose: Purpose,
) -> None:
    def give_up(cause: str) -> None:
        if purpose is Purpose.CHECKPOINT:
            raise ValueError(f"{cause} Compile the model as it was, or delete the file to start again.")
        restoration.warn(f"{cause} The optimizer starts fresh.")

    record = None if source.manifest is None else source.manifest.optimizers.get(path)
    arrays = [array for _, array in stored]
    if not any(array.any() for array in arrays[:1]) and not any(array.ndim for array in arrays):
        if purpose is Purpose.WEIGHTS or not arrays:
            return None
    if purpose is Purpose.WEIGHTS and not optimizer.built and not optimizers.is_same(optimizer, record):
        return give_up(
            "Its optimizer state was not loaded, since it may belong to other settings. To take it, with its "
            "learning rate, call `model.optimizer.build(model.trainable_variables)` before `load_weights`."
        )
    if not optimizer.built or purpose is Purpose.CHECKPOINT:
        if record is not None or len(arrays) != len(optimizer.variables) or source.version < (3,):
            optimizers.build(optimizer, model, record)
    if source.version < (3,):
        weights = [(names.get(weight, ""), weight) for weight in model.trainable_weights]
        arrays = legacy.optimizer_state(optimizer, stored, weights)
    extra = own_group.section(source.reader, f"optimizers/{path}")
    return optimizers.read(
        optimizer, arrays, {} if extra is None else source.reader.arrays(extra), restoration, give_up
    )
