"""A model's config: its list of layers, and the calls that join them."""

from collections.abc import Callable
from typing import Any

from mila import dtypes, registry, tree
from mila.saving import configs
from mila.saving.configs import Config
from mila.saving.legacy import keras1, keras2, tensorflow_ops

_INNER_LAYERS = ("layer", "backward_layer", "cell", "cells")


def upgrade(entry: Config, generation: int) -> Config:
    """The config of a model or layer that Keras 1 or 2 wrote, as Keras 3 would write it."""
    class_name, config = entry["class_name"], entry["config"]
    kept = ["name", "inbound_nodes", "shared_object_id"]
    if class_name == "Sequential":
        config = _upgrade_sequential({"layers": config} if isinstance(config, list) else config, generation)
        kept.append("build_config")
    elif "input_layers" in config:
        class_name = "Functional" if class_name == "Model" else class_name
        config = _upgrade_functional(config, generation)
    else:
        if generation == 1:
            class_name, config = keras1.upgrade_layer(class_name, config)
        class_name, config = keras2.upgrade_layer(class_name, config)
        config |= {name: _upgrade_inner(config[name], generation) for name in _INNER_LAYERS if name in config}
        if not registry.find_builtin(class_name):
            kept += ["registered_name", "build_config"]
    if "name" in config:
        config["name"] = layer_name(config["name"])
    return {"class_name": class_name, "config": config} | {name: entry[name] for name in kept if name in entry}


def layer_name(name: Any) -> Any:
    """Keras 3 allows no slash in a name."""
    return name.replace("/", "_") if isinstance(name, str) else name


def _upgrade_inner(value: Any, generation: int) -> Any:
    if isinstance(value, list):
        return [_upgrade_inner(item, generation) for item in value]
    return upgrade(value, generation) if isinstance(value, dict) and "class_name" in value else value


def _upgrade_sequential(config: Config, generation: int) -> Config:
    layers = list(config["layers"])
    if layers and layers[0]["class_name"] != "InputLayer":
        layers[:0] = _implied_input(layers[0]["config"])
    return config | {"layers": [upgrade(layer, generation) for layer in layers]}


def _implied_input(first: Any) -> list[Config]:
    """The input layer that the first layer of a stack describes, or one that it wraps does."""
    declared = [config for _, config in configs.dicts(first) if config.get("batch_input_shape")]
    if not declared:
        return []
    config = declared[0] if declared[0] is first else declared[-1]
    dtype = config.get("input_dtype", config.get("dtype"))
    described = {
        "name": f"{config.get('name')}_input",
        "batch_input_shape": config["batch_input_shape"],
        "dtype": dtype if dtype in tuple(dtypes.NUMPY) else "float32",
    }
    return [{"class_name": "InputLayer", "config": described}]


def _is_reference(value: Any) -> bool:
    """`[layer, call, output]`, which among a call's inputs is followed by its keyword arguments."""
    return isinstance(value, list) and len(value) in (3, 4) and [type(item) for item in value[:2]] == [str, int]


def _map_references(function: Callable[[list[Any]], Any], value: Any) -> Any:
    return tree.map_structure(lambda x: function(x) if _is_reference(x) else x, value, is_leaf=_is_reference)


def _references(value: Any) -> list[list[Any]]:
    found = list(filter(_is_reference, tree.flatten(value, is_leaf=_is_reference)))
    return found + [inner for reference in found for inner in _references(reference[3:])]


def _upgrade_functional(config: Config, generation: int) -> Config:
    """Whether a nested model's calls count from 0 or 1 varied, but each is used, so the least number is the first."""
    first_call: dict[str, int] = {}
    for name, call, *_ in _references([config["output_layers"], *(e["inbound_nodes"] for e in config["layers"])]):
        first_call[name] = min(call, first_call.get(name, call))
    layers = [upgrade(layer, generation) for layer in config["layers"]]
    graphs = {layer["name"] for layer in layers if "input_layers" in layer["config"]}

    def history(reference: list[Any]) -> list[Any]:
        name, call, output, *_ = reference
        return [layer_name(name), call - first_call.get(name, 0), output]

    def tensor(reference: list[Any]) -> Any:
        if reference[0] == "_CONSTANT_VALUE":
            return reference[2]
        return {"class_name": "__keras_tensor__", "config": {"keras_history": history(reference)}}

    def end(reference: list[Any]) -> list[Any]:
        name, call, output = history(reference)
        is_graph = reference[0] in graphs  # Among a model's ends, Keras 3 counts a graph's calls from 1.
        return [name, call + 1 if is_graph else call, output]

    for layer in layers:
        layer["name"] = layer_name(layer["name"])
        layer["inbound_nodes"] = [_upgrade_call(layer["class_name"], call, tensor) for call in layer["inbound_nodes"]]
    layers = [tensorflow_ops.upgrade(e) if e["class_name"] in tensorflow_ops.CLASSES else e for e in layers]
    ends = {name: _map_references(end, _unwrap(config[name])) for name in ("input_layers", "output_layers")}
    return config | {"layers": layers} | ends


def _unwrap(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _upgrade_call(class_name: str, call: Any, tensor: Callable[[list[Any]], Any]) -> Config:
    first = _references(call)[0]
    stated = (first[3] if len(first) == 4 else None) or {}
    kwargs = {name: _map_references(tensor, value) for name, value in stated.items() if value is not None}
    inputs = _map_references(tensor, _unwrap(call))
    if class_name in keras2.RECURRENT and isinstance(inputs, list):
        inputs, *states = inputs
        kwargs["initial_state"] = states
    return {"args": [inputs], "kwargs": kwargs}
