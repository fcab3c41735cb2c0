"""Gives a model the state that a file has for it: weights, assets, random counters and optimizers."""

import re
import weakref
from collections.abc import Collection
from contextlib import nullcontext
from enum import Enum, auto
from functools import partial

import numpy as np

from mila.graph import Variable, meetings
from mila.layers import Layer, tracking
from mila.layers.building import Builder
from mila.layers.tracking import Tracker
from mila.layers.weights import Weights
from mila.metrics import Metric
from mila.optimizers import Optimizer
from mila.optimizers.loss_scaling import unwrapped
from mila.random import SeedGenerator
from mila.saving import scores
from mila.saving.configs import Config
from mila.saving.containers import own_group
from mila.saving.containers.hdf5 import Array, Named
from mila.saving.containers.own_group import Manifest
from mila.saving.containers.shard_files import ShardFiles
from mila.saving.layouts import by_attribute, by_layer
from mila.saving.legacy.compiling import optimizer_state
from mila.saving.source import Source
from mila.saving.state import adapters, assets, attributes, optimizers, paths
from mila.saving.state.paths import Owner, Owners
from mila.saving.state.restoration import Restoration, overrides_loading

random_states: weakref.WeakKeyDictionary[Layer, Config] = weakref.WeakKeyDictionary()
"""The global random state in the file that each model was last loaded from."""


class Purpose(Enum):
    MODEL = auto()
    """The model was made from this file."""
    WEIGHTS = auto()
    """The model is the user's, and may be meant for other training."""
    CHECKPOINT = auto()
    """The model is the user's, and must go on exactly."""


def _has_steps_or_slots(arrays: list[Array]) -> bool:
    """Keras does not say whether an optimizer was built. Its first variable is its count of steps."""
    return bool(arrays[0].any()) or any(array.ndim for array in arrays)


class Loader:
    def __init__(
        self,
        source: Source,
        model: Layer,
        purpose: Purpose,
        skip_mismatch: bool = False,
        skipped: Collection[Owner] = (),
    ) -> None:
        self.source, self.reader = source, source.reader
        self.model, self.purpose, self.skipped = model, purpose, skipped
        self.manifest = source.manifest or Manifest()
        self.restoration = Restoration(str(source.path), skip_mismatch)
        self.is_by_layer = source.layer_groups is not None
        root = own_group.section(self.reader, "objects") if self.is_by_layer else self.reader.root
        lazily = meetings.mode is not None and source.version >= (3,)
        self.stores = by_attribute.Stores(self.reader, root, lazily)
        self.stored_names: dict[Variable, str] | None = {}
        """The weights' names in a file in the layout of `.h5`, or None if some of its arrays had to be rearranged."""
        self.has_same_adapters = True
        self._loose_seeds = {by_attribute.loosely(path): counts for path, counts in self.manifest.seeds.items()}

    def load(self, by_name: bool = False) -> None:
        if self.manifest.base_shapes:
            raise ValueError("It holds only adapters. Build their base model, and call its `load_lora_weights`.")
        if self.manifest.shards:
            files = ShardFiles(self.manifest.shards, self.source.path)
            files.verify()
            self.reader.find_sharded = files.find
        weights = self.model.weights
        with tracking.as_assigned() if self.source.origin.is_older else nullcontext():
            self._load(by_name)
            stored = {*self.model.weights, *self.restoration.values}
        if absent := [weight.path for weight in weights if weight not in stored and not weight.is_retired]:
            self.restoration.warn(f"What wrote it did not save {absent}, so they keep their values.")

    def _load(self, by_name: bool) -> None:
        if self.purpose is Purpose.MODEL and self.source.manifest is not None:
            frozen = set(self.manifest.frozen)
            for place, weight in enumerate(self.model.weights):
                weight.trainable = place not in frozen
        owners = self._read_by_layer(by_name) if self.is_by_layer else self._read_by_attribute()
        adapters.read(self.reader, self.manifest.lora, owners, self.restoration)
        adapters.neutralize_others(self.model, self.restoration)
        self.has_same_adapters = self.source.manifest is None or adapters.are_alike(self.manifest.lora, owners)
        if self.manifest.shards and self.manifest.lora and not self.has_same_adapters:
            raise ValueError("A sharded backup has no merged kernels. Give the model its adapters with `enable_lora`.")
        assets.read(self.source.assets, owners, self.restoration)
        if self.restoration.complete:
            for path, owner in owners.items():
                if isinstance(owner, Layer):
                    self._read_running_state(path, owner)
                elif not path.endswith("/inner_optimizer"):  # Its wrapper lists its variables too.
                    self._read_optimizer(path, owner)
        self.restoration.commit()
        if score := self.source.score:
            scores.ancestry[self.model] = score
        if self.manifest.random_state is not None:
            random_states[self.model] = self.manifest.random_state

    def _read_by_attribute(self) -> Owners:
        owners = paths.walk(self.model, self.stores.exists)
        is_from_keras = self.purpose is Purpose.MODEL and self.source.manifest is None
        for path in [path for path, owner in owners.items() if owner in self.skipped]:
            self.stores.pass_over(path)
            del owners[path]
        layers = [layer for layer in tracking.layers_from(self.model) if layer not in self.skipped]
        by_attribute.read_layers(self.stores, layers, owners, self.restoration, follows_codes=is_from_keras)
        if unread := [path for path in self.stores.unread() if self._is_layer(path, owners)]:
            # Version 1 did not describe a layer that was attached to a finished model, and opened without it.
            self.restoration.skip_mismatch |= self.purpose is Purpose.MODEL and self.source.origin.format_version == 1
            self.restoration.mismatch(f"The model has no layer for the weights at {', '.join(unread)}.", skipped="")
        if self.stores.has_further_rescaling(owners):
            self.restoration.mismatch(
                "The weights were trained behind one more `Rescaling` than the model has. An EfficientNet has that "
                'layer only if it is made with `weights="imagenet"`, or with such a file as `weights`.',
                skipped="",
            )
        return owners

    def _is_layer(self, path: str, owners: Owners) -> bool:
        """Whether stored variables are a layer's. Keras does not say, and stores those of optimizers and metrics."""
        if self.source.manifest is not None:
            return path not in self.manifest.optimizers
        holder, _, attribute = path.rpartition("/")
        if path in owners or isinstance(getattr(owners.get(holder), attribute, None), Metric):
            return False
        return not re.search("optimizer|metrics|tracker", path) and not self.stores.starts_with_count(path)

    def _read_by_layer(self, by_name: bool) -> Owners:
        origin = self.source.origin
        groups = by_layer.read_groups(self.reader, self.source.layer_groups, origin)
        orders = None if self.source.manifest is None else self.manifest.orders
        same_names = self.purpose is Purpose.MODEL
        self.stored_names = by_layer.read_layers(
            groups, orders, self.model, self.restoration, by_name, same_names, origin
        )
        owners = paths.walk(self.model) if self.restoration.complete else {}
        for path, owner in owners.items():
            if isinstance(owner, Layer) and overrides_loading(owner) and (store := self.stores.take(path)):
                self.restoration.call(owner, partial(owner.load_own_variables, store))
        return owners

    def _read_running_state(self, path: str, layer: Layer) -> None:
        differing = attributes.read(self.reader, layer, self.manifest.attributes.get(path, {}))
        is_users = self.purpose is Purpose.WEIGHTS
        self.restoration.set_attributes(layer, attributes.drawn_anew(layer, differing) if is_users else differing)
        if columns := self.manifest.columns.get(path):
            labels = {place: list(map(str, names)) for place, names in columns.items()}
            self.restoration.set_attributes(Builder.of(layer), {"columns": labels})
        generators = Tracker.of(layer).of_type(SeedGenerator)
        counts = self.manifest.seeds.get(path) or self._loose_seeds.get(by_attribute.loosely(path), [])
        for generator, count in zip(generators, counts, strict=False):
            self.restoration.set([generator.state], [np.asarray(count, "int64")])
        if self.purpose is Purpose.CHECKPOINT and Weights.of(layer).carried:
            states = self.reader.arrays(own_group.section(self.reader, f"states/{path}"))
            self.restoration.set(Weights.of(layer).carried, by_attribute.numbered(states))

    def _read_optimizer(self, path: str, optimizer: Optimizer) -> None:
        stored, record = self._optimizer_state(path), self.manifest.optimizers.get(path)
        arrays = [array for _, array in stored]
        if not arrays:
            return
        if record and (inner := self.manifest.optimizers.get(f"{path}/inner_optimizer")):
            record["exclude_from_weight_decay"] = inner["exclude_from_weight_decay"]  # Older files have it only there.
        was_built = record["weights"] is not None if record else _has_steps_or_slots(arrays)
        if not was_built and (self.purpose is Purpose.WEIGHTS or record is None):
            return  # There is no state to take. Keras stores only the rate then, which the config has too.
        if not self.has_same_adapters or self.stored_names is None:
            other = "their old layout" if self.has_same_adapters else "other adapters"
            self.restoration.warn(f"The weights were loaded without the optimizer's state, which is for {other}.")
            return
        is_fresh = self.purpose is Purpose.WEIGHTS and not optimizer.built
        if is_fresh and not optimizers.is_like(optimizer, record):
            self.restoration.warn(
                f"The weights were loaded, and {type(optimizer).__name__} '{optimizer.name}' starts afresh. To go on "
                "with the file's optimizer, use `load_model`, or compile with its settings and call "
                "`model.optimizer.build(model.trainable_variables)` before `load_weights`."
            )
            return
        if is_fresh or self.purpose is not Purpose.WEIGHTS:
            if record is not None:
                optimizers.prepare(optimizer, self.model, record)
            elif was_built:
                optimizer.build(self.model.trainable_weights)
        if self.source.version < (3,):
            optimizer = unwrapped(optimizer)  # Those files have no loss scale.
            weights = [(self.stored_names.get(weight, ""), weight) for weight in self.model.trainable_weights]
            arrays = optimizer_state(optimizer, stored, weights)
        if is_fresh and record is not None:
            arrays = optimizers.with_own_rate(optimizer, record, arrays)
        if self.purpose is Purpose.MODEL and record is not None and record.get("first_rate") is not None:
            optimizer.first_rate = float(record["first_rate"])
        self._set_optimizer(path, optimizer, arrays)

    def _optimizer_state(self, path: str) -> Named:
        """As in Keras, `load_weights` takes none from a file in the layout of `.h5`."""
        if self.is_by_layer and self.purpose is not Purpose.MODEL:
            return []
        if self.is_by_layer and path == "optimizer" and "optimizer_weights" in self.reader.root:
            return by_layer.read_variables(self.reader, self.reader.root["optimizer_weights"])
        return [("", array) for array in by_attribute.numbered(self.stores.take(path))]

    def _set_optimizer(self, path: str, optimizer: Optimizer, arrays: list[Array]) -> None:
        variables = optimizer.variables
        if [array.shape for array in arrays] != [variable.shape for variable in variables]:
            cause = (
                f"The optimizer's state in the file ({len(arrays)} arrays) does not fit {type(optimizer).__name__} "
                f"'{optimizer.name}' ({len(variables)} variables)."
            )
            if self.purpose is Purpose.CHECKPOINT:
                raise ValueError(f"{cause} Compile the model as it was, or delete the file to start again.")
            if self.purpose is Purpose.MODEL and not self.source.origin.is_older:
                raise ValueError(f"{cause} With `compile=False`, it loads without its optimizer.")
            self.restoration.warn(f"{cause} The weights were loaded without it.")
            return
        self.restoration.set(variables, arrays)
        group = own_group.section(self.reader, f"optimizers/{path}")
        for name, variable in optimizer.mila_state.extras().items():
            if group is not None and name in group:
                self.restoration.set([variable], [self.reader.array(group[name])])
