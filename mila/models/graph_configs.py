"""A functional model's graph to Keras 3's config and back."""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from mila import registry, tree
from mila.layers import InputLayer, KerasTensor, Layer
from mila.layers.symbolic import symbols_in
from mila.models import op_configs
from mila.models.graph import LayerGraph
from mila.models.wiring import Wiring

T = TypeVar("T")

_TENSOR = "__keras_tensor__"
_WRAPPERS = "Bidirectional", "TimeDistributed", "SpectralNormalization", "RNN", "StackedRNNCells"
_WRAPPED = "layer", "backward_layer", "cell", "cells"


def _first_call_number(operation: Any) -> int:
    """In `output_layers`, though nowhere else, Keras counts a nested functional model's own graph as its call 0."""
    return 1 if isinstance(operation, Layer) and Wiring.of(operation).is_functional else 0


def to_config(graph: LayerGraph) -> dict[str, Any]:
    histories = graph.histories()

    def reference(x: Any) -> Any:
        if not isinstance(x, KerasTensor):
            return registry.serialize(x)
        operation, number, index = histories[x]
        config = {"shape": list(x.shape), "dtype": x.dtype, "keras_history": [operation.name, number, index]}
        return {"class_name": _TENSOR, "config": config}

    def end(x: KerasTensor) -> list[Any]:
        operation, number, index = histories[x]
        return [operation.name, number + _first_call_number(operation), index]

    entries = []
    for operation, calls in graph.calls_by_operation().items():
        if isinstance(operation, Layer):
            entry = registry.serialize(operation)
            passed = [] if isinstance(operation, InputLayer) else [(call.args, call.kwargs) for call in calls]
        else:
            entry = op_configs.split(calls[0])[0]
            passed = [op_configs.split(call)[1:] for call in calls]
        nodes = [tree.map_structure(reference, {"args": list(args), "kwargs": kwargs}) for args, kwargs in passed]
        entries.append(entry | {"name": operation.name, "inbound_nodes": nodes})
    ends = {"input_layers": graph.inputs, "output_layers": graph.outputs}
    return {"layers": entries, **tree.map_structure(end, ends)}


def load_layer(entry: dict[str, Any]) -> Layer:
    """The layer of an entry, unbuilt: the call that follows knows more than a saved shape does."""
    layer = registry.deserialize(_unbuilt(entry), "layers")
    if not isinstance(layer, Layer):
        raise ValueError(f"Expected the config of a layer, but got {entry!r:.200}.")
    return layer


def _unbuilt(entry: Any) -> Any:
    """A wrapper builds what it wraps, so that those weights get their paths back. Muon goes by them."""
    if isinstance(entry, list):
        return list(map(_unbuilt, entry))
    if not isinstance(entry, dict):
        return entry
    entry = {key: value for key, value in entry.items() if key != "build_config"}
    if entry.get("class_name") in _WRAPPERS and isinstance(config := entry.get("config"), dict):
        entry["config"] = config | {key: _unbuilt(config[key]) for key in _WRAPPED if key in config}
    return entry


def connected(layer: Layer, entry: dict[str, Any], connect: Callable[[], T]) -> T:
    """Makes the first call of a loaded layer. Its saved shape stands in for a size that the graph leaves unknown."""
    try:
        return connect()
    except (ValueError, TypeError):
        if layer.built or not entry.get("build_config"):
            raise
    layer.build_from_config(registry.deserialize(entry["build_config"]))
    return connect()


def from_config(config: dict[str, Any]) -> tuple[Any, Any]:
    """The symbolic inputs and outputs of a new graph. Each call is made once its arguments exist."""
    entries = {entry.get("name") or entry["config"]["name"]: entry for entry in config["layers"]}
    if len(entries) != len(config["layers"]):
        raise ValueError("Several layers in the model's config have the same name.")
    operations = {name: _operation(entry) for name, entry in entries.items()}
    results = {name: [symbols_in(op.output)] if isinstance(op, InputLayer) else [] for name, op in operations.items()}

    def tensor(name: str, number: int, index: int) -> KerasTensor:
        calls = results.get(name, [])
        if not (0 <= number < len(calls) and 0 <= index < len(calls[number])):
            raise ValueError(f"The model has no output {index} of call {number} of '{name}', which its config names.")
        return calls[number][index]

    ready, waiting = deque(entries), defaultdict(list)
    while ready:
        name = ready.popleft()
        for node in entries[name].get("inbound_nodes", [])[len(results[name]) :]:
            missing = [source for source, number, _ in _histories(node) if number >= len(results.get(source, []))]
            if missing:
                waiting[missing[0]].append(name)
                break
            args, kwargs = _arguments([node["args"], node.get("kwargs", {})], tensor)
            operation = operations[name]
            call = partial(operation, *args, **kwargs)
            outputs = connected(operation, entries[name], call) if isinstance(operation, Layer) else call()
            results[name].append(symbols_in(outputs))
            ready += waiting.pop(name, [])
    if waiting:
        source, names = next(iter(waiting.items()))
        raise ValueError(f"In the model's config, '{names[0]}' takes an output of '{source}' that is never computed.")

    def ends(structure: Any) -> Any:
        if isinstance(structure, dict):
            return {key: ends(item) for key, item in structure.items()}
        if not (structure and isinstance(structure[0], str)):
            items = [ends(item) for item in structure]
            return tuple(items) if isinstance(structure, tuple) else items
        name, number, index = structure
        return tensor(name, max(number - _first_call_number(operations.get(name)), 0), index)

    return ends(config["input_layers"]), ends(config["output_layers"])


def _operation(entry: dict[str, Any]) -> Callable[..., Any]:
    op = op_configs.op_of(entry)
    return load_layer(entry) if op is None else partial(op_configs.replay, op, entry)


def _histories(value: Any) -> list[Any]:
    def is_tensor(x: object) -> bool:
        return isinstance(x, dict) and x.get("class_name") == _TENSOR

    return [x["config"]["keras_history"] for x in tree.leaves_as_given(value, is_leaf=is_tensor) if is_tensor(x)]


def _arguments(value: Any, tensor: Callable[..., KerasTensor]) -> Any:
    if isinstance(value, list | tuple):
        return [_arguments(item, tensor) for item in value]
    if not isinstance(value, dict):
        return value
    if "class_name" not in value:
        return {key: _arguments(item, tensor) for key, item in value.items()}
    if value["class_name"] == "__tuple__":
        return tuple(_arguments(value["config"]["value"], tensor))
    if value["class_name"] == _TENSOR:
        return tensor(*value["config"]["keras_history"])
    return registry.deserialize(value)
