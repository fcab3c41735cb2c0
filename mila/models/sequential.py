"""`Sequential`: a model that is a stack of layers."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self

from mila import config, dtypes, registry, tree
from mila.graph.text import is_text
from mila.layers import InputLayer, KerasTensor, Layer, calling, frame
from mila.layers.arguments import Arguments
from mila.layers.building import Builder
from mila.layers.masks import with_mask
from mila.layers.shapes import shapes_in
from mila.layers.symbolic import infer
from mila.layers.tracking import Tracker
from mila.layers.weights import Weights
from mila.models.graph_configs import connected, load_layer
from mila.models.inputs import only_input
from mila.models.model import Model
from mila.models.wiring import Wiring
from mila.registry import marks, shared_layers

_FIRST_BATCH = "first_batch"
"""Marks a source that the user did not give, so that a copy of the model takes other inputs as the original does."""


class _Stack:
    """The layers and, once there is a source, the symbolic input of each and the output of the last."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.names: dict[str, Layer] = {}
        self.source: InputLayer | None = None
        self.symbols: list[Any] = []


class Sequential(Model):
    """Calls its layers one after the other. Starting with an `Input` builds each layer as it is added."""

    _convert_input_args = False

    def __init__(
        self,
        layers: Iterable[Layer | KerasTensor] | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(trainable=trainable, name=name, **kwargs)
        self._stack = _Stack()
        Builder.of(self).is_composed = True
        for layer in layers or ():
            self.add(layer)
        if not trainable:
            self.trainable = False

    @property
    def layers(self) -> list[Layer]:
        """The layers, in order, without the input."""
        return list(self._stack.layers)

    def add(self, layer: Layer | KerasTensor) -> None:
        """Puts a layer on top. The first may be an `Input`."""
        stack = self._stack
        if isinstance(layer, KerasTensor) and layer.made_by and isinstance(layer.made_by.operation, InputLayer):
            layer = layer.made_by.operation
        if not isinstance(layer, Layer):
            raise ValueError(f"{self._owner} takes layers, such as `Dense(8)`, but got {layer!r}.")
        if isinstance(layer, InputLayer):
            if stack.layers or stack.source:
                raise ValueError(f"{self._owner} can have only one `Input`, and it must come first.")
            self._start(layer, declared=_FIRST_BATCH not in marks.of(layer))
            return
        if stack.names.get(layer.name, layer) is not layer:
            raise ValueError(f"{self._owner} already has a layer with the name '{layer.name}'. Choose another.")
        if not stack.layers and not stack.source and (source := _implied_source(layer)):
            self._start(source, declared=True)
        if stack.source:
            self._extend(layer)
        stack.layers.append(layer)
        stack.names[layer.name] = layer
        Tracker.of(self).hold(layer)
        self._connect()
        self.built = stack.source is not None

    def pop(self) -> Layer:
        """Takes off the last layer, and returns it."""
        stack = self._stack
        if not stack.layers:
            raise ValueError(f"{self._owner} has no layers to pop.")
        layer = stack.layers.pop()
        stack.names = {layer.name: layer for layer in stack.layers}
        del stack.symbols[len(stack.layers) + 1 :]
        Tracker.of(self).release(layer)
        self._connect()
        return layer

    def _start(self, source: InputLayer, declared: bool) -> None:
        stack = self._stack
        stack.symbols = [source.output]
        for layer in stack.layers:
            self._extend(layer)
        stack.source = source
        Wiring.of(self).is_declared = declared
        self._connect()
        Builder.of(self).shapes = {"input_shape": source.batch_shape}

    def _extend(self, layer: Layer) -> None:
        with frame.inside(self):
            self._stack.symbols.append(layer(self._stack.symbols[-1]))

    def _connect(self) -> None:
        stack = self._stack
        Wiring.of(self).connect((stack.symbols[0], stack.symbols[-1]) if stack.source and stack.layers else None)

    def build(self, input_shape: Any = None) -> None:
        """Builds the layers for inputs of this shape, which includes the batch axis."""
        self._require_layers()
        if self._stack.source is None:
            if input_shape is None:
                raise ValueError(f"{self._owner} has no `Input`, so `build` needs a shape, such as (None, 32).")
            if columns := self._columns_read():
                infer(self.call, (columns,), {})
            elif not self._start_like(input_shape, config.floatx()):
                calling.build_within(self, {"input_shape": input_shape})

    def _build_for(self, given: Arguments) -> None:
        self._require_layers()
        shape, *_ = shapes_in(given).values()
        if not tree.is_nested(given.first):
            self._start_like(shape, _dtype_of(given.first))
        Builder.of(self).finish({"input_shape": shape})

    def _start_like(self, shape: Any, dtype: str) -> bool:
        """Connects the layers if they take one such input. If not, real inputs will build them, or show the fault."""
        with suppress(ValueError, TypeError, NotImplementedError):
            source = InputLayer(batch_shape=shape, dtype=dtype)
            marks.put(source, [_FIRST_BATCH])
            self._start(source, declared=False)
        return self._stack.source is not None

    def _columns_read(self) -> dict[str, KerasTensor]:
        """The inputs of a `FeatureSpace` that comes first. Shapes alone would not say which of them are strings."""
        first: Any = self._stack.layers[0] if self._stack.layers else None
        if isinstance(first, Sequential):
            return first._columns_read()
        return first.get_inputs() if hasattr(first, "get_inputs") and first.reads_columns else {}

    def _column_names(self) -> dict[str, dict[str, bool]]:
        columns = self._columns_read()
        return {"x": dict.fromkeys(columns, True)} if columns else super()._column_names()

    def _require_layers(self) -> None:
        if not self._stack.layers:
            raise ValueError(f"{self._owner} has no layers. Add some with `add`.")

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        x, source = inputs, self._stack.source
        if source and Wiring.of(self).is_declared:
            x = only_input(self._owner, source, inputs)
        if mask is not None and not tree.is_nested(mask):
            x = with_mask(x, mask)
        with frame.inside(self, training=training):
            for layer in self._stack.layers:
                x = layer(x)
        return x

    def get_config(self) -> dict[str, Any]:
        if "_constructed_with" in vars(self):
            return shared_layers.described(partial(Layer.get_config, self))
        layers = [self._stack.source, *self.layers] if self._stack.source else self.layers
        settings = {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy, "layers": layers}
        return {**shared_layers.described(partial(registry.serialize, settings)), **marks.listed(self)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: dict[str, Any] | None = None) -> Self:
        if "layers" not in config:
            return super().from_config(config, custom_objects)
        its_marks = marks.stated(config)
        with registry.custom_object_scope(custom_objects), shared_layers.rejoining(), marks.applying(its_marks):
            model = cls(name=config.get("name"))
            marks.put(model, its_marks)
            for entry in config["layers"]:
                layer = load_layer(entry)
                connected(layer, entry, partial(model.add, layer))
                if not layer.built and entry.get("build_config"):  # It was built before it was added.
                    layer.build_from_config(registry.deserialize(entry["build_config"]))
        Weights.of(model).trainable = config.get("trainable", True)
        return model


def _dtype_of(batch: Any) -> str:
    """Ids keep their dtype, since floats would round them."""
    if is_text(batch):
        return "string"
    name = str(getattr(batch, "dtype", ""))
    return name if name in dtypes.INTEGERS else config.floatx()


def _implied_source(layer: Layer) -> InputLayer | None:
    """The input that a first layer states with `input_shape=`, or as a model of one input."""
    if Builder.of(layer).stated_shape is not None:
        return InputLayer(Builder.of(layer).stated_shape)
    graph = Wiring.of(layer).graph if isinstance(layer, Model) else None
    if graph is not None and isinstance(graph.inputs, KerasTensor) and graph.inputs.shape[0] is None:
        return InputLayer(batch_shape=graph.inputs.shape, dtype=graph.inputs.dtype)
    return None
