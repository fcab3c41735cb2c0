"""The layout of `.h5`: one flat group of weights for each of the model's layers, in a stated order."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from mila import naming
from mila.graph import Variable
from mila.layers import Layer
from mila.layers.building import Builder
from mila.layers.freezing import as_before
from mila.layers.lora.adapter import Adapter
from mila.layers.lora.adapting import adapted_in, base_weights, factors_in
from mila.layers.tracking import layers_in
from mila.saving.containers.hdf5 import Group, Named, Reader, Writer, text
from mila.saving.legacy import Origin, receivers
from mila.saving.legacy.models import layer_name
from mila.saving.legacy.weights import join_gates, rearranged
from mila.saving.state.restoration import Restoration

_OWN_WEIGHTS = "top_level_model_weights"


def _keys(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Distinct paths that HDF5 takes literally. Readers go by position, so they need not equal the names."""
    split = (name.replace("\0", "_").split("/") for name in names)
    literal = ("/".join(part if part.strip(".") else f"_{part}" for part in parts) for parts in split)
    return naming.distinct(literal, taken)


def _layers_of(model: Layer) -> list[Layer]:
    """A layer that is no model can be saved too."""
    return getattr(model, "layers", layers_in(model))


def _in_file_order(layer: Layer) -> list[Variable]:
    return layer.trainable_weights + layer.non_trainable_weights


def _without_factors(layer: Layer, weights: Iterable[Variable]) -> list[Variable]:
    factors = factors_in(layer)
    return [weight for weight in weights if weight not in factors]


def _merged_in_file_order(layer: Layer) -> list[Variable]:
    """The weights that it would have after `merge_lora`."""
    with as_before(layer):
        return _without_factors(layer, _in_file_order(layer))


def _set_names(group: Group, attribute: str, names: list[str]) -> None:
    group.attrs[attribute] = np.array([name.encode() for name in names], dtype=bytes)


def write_variables(
    writer: Writer, group: Group, variables: Sequence[Variable], adapters: Iterable[Adapter] = ()
) -> None:
    adapter_of = {part: adapter for adapter in adapters for part in adapter.base_parts}
    merged = lru_cache(1)(Adapter.stored)  # A kernel's parts come in a row, so each is merged once and not kept.
    names = _keys(variable.path for variable in variables)
    _set_names(group, "weight_names", names)
    for name, variable in zip(names, variables, strict=True):
        adapter = adapter_of.get(variable)
        writer.put(group, name, variable.numpy() if adapter is None else merged(adapter)[variable])


def write(writer: Writer, root: Group, model: Layer) -> dict[str, list[int]]:
    """Returns, for each group that freezing has reordered, the places of its arrays in the layer's `weights`."""
    layers, adapters = _layers_of(model), list(map(Adapter, adapted_in(model)))
    keys = _keys((layer.name for layer in layers), [_OWN_WEIGHTS])
    _set_names(root, "layer_names", keys)
    orders = {}
    for key, layer in zip(keys, layers, strict=True):
        weights = _merged_in_file_order(layer)
        write_variables(writer, root.create_group(key), weights, adapters)
        places = {weight: place for place, weight in enumerate(_without_factors(layer, layer.weights))}
        orders[key] = [places[weight] for weight in weights]
    write_variables(writer, root.create_group(_OWN_WEIGHTS), base_weights(model), adapters)
    return {key: order for key, order in orders.items() if order != sorted(order)}


def _names(group: Group, attribute: str) -> list[str]:
    """Keras splits a long list over numbered attributes."""
    parts = itertools.takewhile(group.attrs.__contains__, (f"{attribute}{n}" for n in itertools.count()))
    return [text(name) for part in list(parts) or [attribute] for name in group.attrs[part]]


def read_variables(reader: Reader, group: Group) -> Named:
    return [(name, reader.array(group[name])) for name in _names(group, "weight_names")]


def read_groups(reader: Reader, root: Group, origin: Origin) -> dict[str, Named]:
    """The arrays of each layer that has any."""
    keys = _names(root, "layer_names") + ([_OWN_WEIGHTS] if _OWN_WEIGHTS in root else [])
    groups = {layer_name(key): stored for key in keys if (stored := read_variables(reader, root[key]))}
    return {key: join_gates(stored) for key, stored in groups.items()} if origin.keras_version < (2,) else groups


def is_from_theano(reader: Reader, root: Group) -> bool:
    """Keras 1 did not state its backend, but TensorFlow's names for its kernels end in `:0`."""
    if backend := root.attrs.get("backend", reader.root.attrs.get("backend")):
        return text(backend) == "theano"
    names = (name for key in _names(root, "layer_names") for name in _names(root[key], "weight_names"))
    return any(re.search(r"(_W(_[a-z])?|^param_\d+)$", name) for name in names)


def read_layers(
    groups: Mapping[str, Named],
    orders: Mapping[str, list[int]] | None,
    model: Layer,
    restoration: Restoration,
    by_name: bool,
    same_names: bool,
    origin: Origin,
) -> dict[Variable, str] | None:
    """Returns the name that each weight has in the file, or None if some were stored in another layout.

    `orders` is what `write` returned, if mila wrote the file. `same_names` says that it also made the model.
    """
    names: dict[Variable, str] = {}
    is_as_stored = True
    groups = dict(groups)
    own = groups.pop(_OWN_WEIGHTS, [])
    if own or not by_name:
        restoration.set_weights(model, base_weights(model), [array for _, array in own])
    for key, layer in _match_layers(list(groups), model, restoration, by_name, same_names):
        stored = groups[key]
        if orders is not None:
            weights = _without_factors(layer, layer.weights)
            stored = [stored[index] for index in np.argsort(orders.get(key, range(len(stored))))]
        elif len(stored) < len(layer.weights):
            weights = _merged_in_file_order(layer)
        else:
            weights = (same_names and _match_weights(stored, layer)) or _in_file_order(layer)
        arrays = [array for _, array in stored]
        if orders is None and len(arrays) == len(weights):
            paired = dict(zip(weights, arrays, strict=True))
            changed = rearranged(layer, paired, origin)
            arrays = list((paired | changed).values())
            is_as_stored &= not changed
        restoration.set_weights(layer, weights, arrays)
        names |= {weight: name for weight, (name, _) in zip(weights, stored, strict=False)}
    receivers.check(model, origin, restoration)
    return names if is_as_stored else None


def _match_layers(
    keys: list[str], model: Layer, restoration: Restoration, by_name: bool, same_names: bool
) -> list[tuple[str, Layer]]:
    weighted = [layer for layer in _layers_of(model) if layer.weights]
    layers = {layer.name: layer for layer in weighted}
    if by_name or (same_names and layers.keys() == set(keys) and Builder.of(model).is_composed):
        restoration.complete &= not by_name
        if keys and layers.keys().isdisjoint(keys):
            restoration.mismatch(f"None of the file's layers, {keys[:8]}, is among {list(layers)[:8]}.", skipped="")
        return [(key, layers[key]) for key in keys if key in layers]
    if len(keys) != len(weighted):
        raise ValueError(
            f"{naming.owner(model)} has {len(weighted)} layers with weights, but the file has {len(keys)}. "
            "Build the model as it was saved, or call `load_weights` with `by_name=True`."
        )
    return list(zip(keys, weighted, strict=True))


def _match_weights(stored: Named, layer: Layer) -> list[Variable] | None:
    """Names, where they settle it, are safer than the order, which depends on what was frozen at the time."""
    weights = {tuple(weight.path.split("/")[-2:]): weight for weight in layer.weights}
    names = [tuple(name.removesuffix(":0").split("/")[-2:]) for name, _ in stored]
    return [weights[name] for name in names] if sorted(names) == sorted(weights) else None
