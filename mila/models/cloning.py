"""Copies of a model's architecture, with new weights."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

from mila import naming, registry, tree
from mila.layers import InputLayer, Layer
from mila.layers.copying import fresh_copy
from mila.layers.symbolic import RecordedOp
from mila.layers.tracking import layers_from
from mila.layers.weights import Weights
from mila.metrics import Metric
from mila.models import op_configs
from mila.models.control.layer import ControlFlow
from mila.models.model import Model
from mila.models.sequential import Sequential
from mila.models.wiring import Wiring
from mila.optimizers import Optimizer
from mila.registry import marks, shared_layers
from mila.saving.state import adapters, paths, quantized


def clone_model(
    model: Model,
    input_tensors: Any = None,
    clone_function: Callable[[Layer], Layer] | None = None,
    call_function: Callable[..., Any] | None = None,
    recursive: bool = False,
) -> Any:
    """A model like this one, with new layers and new weights, and if this one is compiled a new optimizer.

    `clone_function(layer)` gives each new layer and `call_function(layer, *args, **kwargs)` calls it, within nested
    models too if `recursive`.
    """

    @cache
    def clone_layer(layer: Layer) -> Layer:
        return shared_layers.copied_once(layer, lambda: copy_layer(layer))

    def copy_layer(layer: Layer) -> Layer:
        with marks.applying(marks.of(layer)):
            if _has_structure(layer) and (recursive or clone_function is None):
                return clone(layer, None)
            if isinstance(layer, ControlFlow):
                functions = tree.map_structure(lambda function: clone(function, None), layer.functions)
                return ControlFlow(layer.op, functions, name=layer.name, dtype=layer.dtype_policy)
            copy = (clone_function or fresh_copy)(layer)
        if type(copy) is type(layer):
            marks.put(copy, marks.of(layer))
        return copy

    def apply(operation: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(operation, RecordedOp):
            return op_configs.recorded(operation.op, operation.name, marks.of(operation))(*args, **kwargs)
        layer = clone_layer(operation)
        return call_function(layer, *args, **kwargs) if call_function else layer(*args, **kwargs)

    def clone(original: Any, inputs: Any) -> Model:
        graph = Wiring.of(original).graph
        if inputs is None and graph is not None:
            inputs = tree.map_structure(lambda x: _like(graph.sources[x]).output, graph.inputs)
        settings = {"name": original.name, "dtype": original.dtype_policy}
        if isinstance(original, Sequential):
            start = [] if inputs is None else tree.flatten(inputs)
            copy: Model = Sequential([*start, *map(clone_layer, original.layers)], **settings)
        else:
            assert graph is not None
            kind = type(original) if type(original).__init__ is Model.__init__ else Model
            copy = kind(inputs, graph.run(tree.flatten(inputs), apply), **settings)
        Weights.of(copy).trainable = original.trainable
        marks.put(copy, marks.of(original))
        return copy

    if not isinstance(model, Model):
        raise ValueError(f"`clone_model` needs a model, but got {model!r}.")
    if call_function and not Wiring.of(model).is_functional:
        raise ValueError(f"`call_function` needs a functional model, but got {naming.owner(model)}.")
    if not _has_structure(model) and (input_tensors is not None or clone_function):
        raise ValueError(f"{naming.owner(model)} has no graph of layers for `input_tensors` or `clone_function`.")
    numbering = nullcontext() if clone_function else shared_layers.numbering(layers_from(model))
    with numbering, shared_layers.rejoining({}), marks.applying(marks.of(model)):
        cloned: Any = clone(model, input_tensors) if _has_structure(model) else clone_layer(model)
    if clone_function is None and call_function is None:
        _conform(cloned, model)
    if _has_structure(model) and model._objective is not None and registry.is_own(cloned.compile):
        # What has no config is left to the user's `compile`.
        with suppress(NotImplementedError, TypeError, ValueError):
            cloned.compile(**tree.map_structure(_renewed, model._objective.arguments))
    return cloned


def _renewed(argument: object) -> object:
    return fresh_copy(argument) if isinstance(argument, Metric | Optimizer) else argument


def _conform(clone: Layer, model: Layer) -> None:
    """No config lists the codes and adapters of the layers within others."""
    owners = paths.walk(model)
    codes, lora = quantized.layout_of(owners), adapters.layout_of(owners)
    if codes or lora:
        clone.build_from_config(model.get_build_config())
        quantized.conform(clone, codes)
    if lora:
        adapters.conform(clone, lora)


def _like(source: InputLayer) -> InputLayer:
    copy = InputLayer.from_config(source.get_config())
    marks.put(copy, marks.of(source))
    return copy


def _has_structure(layer: Layer) -> bool:
    return isinstance(layer, Model) and type(layer).call in (Model.call, Sequential.call)
