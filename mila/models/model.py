"""`Model`: a layer that can be trained, saved and summarized."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike

from mila import dtype_policies, export, registry, saving, tree
from mila.backend.core import ranks
from mila.compiler import outdated, profile, report
from mila.data.packing import Arrays, Data
from mila.layers import InputSpec, KerasTensor, Layer, frame
from mila.layers.arguments import parameters_of
from mila.layers.building import Builder
from mila.layers.lora import adapter, adapting
from mila.layers.masks import with_mask
from mila.layers.quantization import quantizing
from mila.layers.quantization.quantizable import Quantizable
from mila.layers.quantization.quantizing import Care, Choice, Filters
from mila.layers.shapes import shapes_of
from mila.layers.symbolic import Shape, symbols_in
from mila.layers.tracking import Tracker, layers_from, layers_in
from mila.layers.weights import Weights
from mila.models import graph_configs, lora_targets, state_trees, summary
from mila.models.graph import LayerGraph
from mila.models.inputs import in_sorted_order, matched, one_column_each
from mila.models.lora_targets import Targets
from mila.models.wiring import Wiring
from mila.quantizers.configs import ConfigLike, QuantizationConfig, resolved
from mila.registry import marks, shared_layers
from mila.saving import lora_files
from mila.saving.places import PathLike, Place
from mila.saving.state.optimizers import drop_idle_slots
from mila.training.trainer import Trainer
from mila.tree import Nested

_GRAPH_KEYS = {"layers", "input_layers", "output_layers"}


class Model(Trainer):
    """A layer with `fit`, `evaluate`, `predict` and `save`.

    `Model(inputs, outputs)` is the graph of layers between symbolic tensors. A subclass may instead define `call`.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        kind: Any = Functional if cls is Model and (len(args) == 2 or "outputs" in kwargs) else cls
        model: Self = super().__new__(kind, *args, **kwargs)
        return model

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        ends = [*args, *(kwargs.pop(name) for name in ("inputs", "outputs") if name in kwargs)]
        if len(ends) not in (0, 2):
            raise ValueError("Model needs both `inputs` and `outputs`, or neither. Pass other arguments by name.")
        super().__init__(**kwargs)
        if ends:
            wiring = Wiring.of(self)
            wiring.connect((ends[0], ends[1]))
            wiring.is_functional = wiring.is_declared = Builder.of(self).is_composed = True
            Tracker.of(self).hold(self._known_graph().layers)
            self._convert_input_args, self.built = False, True
            if "trainable" in kwargs:
                self.trainable = kwargs["trainable"]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "dtype_policy" and self.built and dtype_policies.get(value).quantization_mode:
            raise ValueError(f"{self._owner} is built, so a policy would not reach its layers. Call its `quantize`.")
        super().__setattr__(name, value)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        """The outputs for a batch. A model made from `inputs` and `outputs` runs its graph."""
        if (graph := Wiring.of(self).graph) is None:
            raise NotImplementedError(f"{self._owner} needs a `call` method, or else `inputs` and `outputs`.")
        if isinstance(graph.inputs, dict) and isinstance(inputs, list | tuple):
            inputs, mask = in_sorted_order(graph, inputs), in_sorted_order(graph, mask)
        values = matched(self._owner, graph, inputs)
        if any(leaf is not None for leaf in tree.flatten(mask)) and not isinstance(inputs, dict):
            values = [with_mask(x, m) for x, m in zip(values, tree.flatten(mask), strict=True)]
        with frame.inside(self, training=training):
            outputs = graph.run(values)
        return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs

    def _declared_inputs(self) -> list[KerasTensor]:
        wiring = Wiring.of(self)
        return wiring.graph.defined_inputs if wiring.graph and wiring.is_declared else []

    def _column_names(self) -> dict[str, dict[str, bool]]:
        wiring = Wiring.of(self)
        if wiring.graph is None or not wiring.is_declared:
            return {}
        outputs = self.output if isinstance(self.output, dict) else self.output_names
        return {"x": one_column_each(wiring.graph), "y": dict.fromkeys(outputs, True) if len(outputs) > 1 else {}}

    @property
    def layers(self) -> list[Layer]:
        """The layers directly within it."""
        return layers_in(self)

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """The layer of this name, or at this index of `layers`."""
        if (name is None) == (index is None):
            raise ValueError(f"`get_layer` needs either a name or an index, but got {name=} and {index=}.")
        layers = self.layers
        if index is not None and -len(layers) <= index < len(layers):
            return layers[index]
        for layer in layers:
            if layer.name == name:
                return layer
        wanted = f"at index {index}" if name is None else f"named '{name}'"
        raise ValueError(f"{self._owner} has no layer {wanted}. Its layers are {[layer.name for layer in layers]}.")

    def _known_graph(self) -> LayerGraph:
        if (graph := Wiring.of(self).graph) is None:
            raise AttributeError(f"{self._owner} has no symbolic inputs or outputs. Start it with a `mila.Input`.")
        return graph

    @property
    def input(self) -> Nested[KerasTensor]:
        """The symbolic inputs, nested as they were given."""
        graph = Wiring.of(self).graph
        symbols: Nested[KerasTensor] = super().input if graph is None else graph.inputs
        return symbols

    @property
    def output(self) -> Nested[KerasTensor]:
        """The symbolic outputs, nested as they were given."""
        graph = Wiring.of(self).graph
        symbols: Nested[KerasTensor] = super().output if graph is None else graph.outputs
        return symbols

    @property
    def inputs(self) -> list[KerasTensor]:
        """The symbolic inputs, as a flat list in the order of their definition."""
        return self._known_graph().defined_inputs

    @property
    def outputs(self) -> list[KerasTensor]:
        """The symbolic outputs, as a flat list."""
        return tree.flatten(self._known_graph().outputs)

    @property
    def input_shape(self) -> Nested[Shape]:
        """The shape of the input, or those of several."""
        return _shapes(self._known_graph().inputs)

    @property
    def output_shape(self) -> Nested[Shape]:
        """The shape of the output, or those of several."""
        return _shapes(self._known_graph().outputs)

    @property
    def output_names(self) -> list[str]:
        """For each output, the name of the layer that gives it."""
        return [self._known_graph().origin(x).operation.name for x in self.outputs]

    def summary(
        self,
        line_length: int | None = None,
        positions: Sequence[float] | None = None,
        print_fn: Callable[[str], object] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Sequence[str] | None = None,
    ) -> None:
        """Prints each layer's output shape and parameter count. Columns widen to fit, so that no name is cut."""
        table = summary.Summary(self, expand_nested, show_trainable, layer_range)
        for line in table.lines(line_length, positions):
            (print_fn or ranks.say)(line)

    def _repr_html_(self) -> str:
        return summary.Summary(self).html()

    def explain(
        self, x: Data, y: Arrays = None, batch_size: int | None = None, print_fn: Callable[[str], object] | None = None
    ) -> None:
        """Prints the compiled training step for one batch: each operation, its time and rate, and the memory plan.

        A region lists its functions, and work that memory bounds shows its share of the memory's bandwidth.
        It runs the step a few times, and leaves the weights and the optimizer's state as they were.
        """
        compiled, batch = self._train_program(x, y, batch_size)
        program = compiled.program
        timings = profile.time_operations(program, batch)
        (print_fn or ranks.say)(report.report(program, timings, profile.bandwidth(program.context)))

    def save(self, filepath: Place, overwrite: bool = True, zipped: bool | None = None, **kwargs: Any) -> None:
        """Saves the model with its optimizer, atomically, as a `.keras` or an `.h5` file."""
        saving.save_model(self, filepath, overwrite=overwrite, zipped=zipped, **kwargs)

    def save_weights(self, filepath: Place, overwrite: bool = True, max_shard_size: float | None = None) -> None:
        """Saves the weights and the optimizer's state, atomically, as a `.weights.h5` file or in shards."""
        saving.save_weights(self, filepath, overwrite=overwrite, max_shard_size=max_shard_size)

    def load_weights(self, filepath: Place, skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Loads the weights from any kind of saved file: all of them, or none."""
        saving.load_weights(self, filepath, skip_mismatch=skip_mismatch, **kwargs)

    def get_state_tree(self, value_format: str = "backend_tensor") -> dict[str, Any]:
        """The values of its own, its optimizer's and its metrics' variables, in dicts that nest as their paths do."""
        return state_trees.gathered(self, value_format)

    def set_state_tree(self, state_tree: dict[str, Any]) -> None:
        """Assigns the values in such dicts: all of them, or none."""
        state_trees.assign(self, state_tree)

    def enable_lora(self, rank: int, targets: Targets = None, lora_alpha: float | None = None) -> None:
        """Gives each `Dense` and `EinsumDense`, or else the `targets`, an adapter, and freezes the rest.

        A target is a layer, its name or the end of its path, with shell wildcards. It includes the layers within it.
        A pretrained model's task head stays trainable.
        """
        settings, whole = adapter.checked("enable_lora", rank, lora_alpha), _layers_trained_whole(self)
        adapting.adapt(self, dict.fromkeys(lora_targets.find(self, targets, whole), settings), whole)
        drop_idle_slots(self)

    def merge_lora(self) -> None:
        """Adds each adapter to its kernel or table and removes it. What was trainable before is so again.

        A layer in int4 becomes int8, since 4 bits cannot hold what its adapter adds.
        """
        adapting.merge(self)
        drop_idle_slots(self)
        outdated.drop_all()

    def save_lora_weights(self, filepath: PathLike, overwrite: bool = True) -> None:
        """Saves only the adapters and the layers that train with them, atomically, as a `.lora.h5` file."""
        lora_files.write(self, filepath, _layers_trained_whole(self), overwrite)

    def load_lora_weights(self, filepath: PathLike) -> None:
        """Loads all of a `.lora.h5` file, or nothing. A model without adapters gets those of the file."""
        lora_files.read(self, filepath, _layers_trained_whole(self))
        drop_idle_slots(self)

    def _trained_whole(self) -> list[Layer]:
        """The layers that `enable_lora` leaves to train as they are, such as a new task head."""
        return []

    def quantize(
        self,
        mode: ConfigLike = None,
        config: ConfigLike = None,
        filters: Filters = None,
        verbose: bool = False,
        *,
        type_check: bool = True,
    ) -> None:
        """Turns the kernel of each `Dense` and `EinsumDense`, and the table of each `Embedding`, into "int8" or "int4".

        With "float8" they stay floats and train, and products with them are in 8 bits.
        `filters` keeps the layers whose names match one or more regular expressions, or that a function accepts.
        Subclasses are left as they are, unless `type_check=False`. A pretrained model's task head stays trainable.
        """
        chosen = quantized_layers(self, resolved(mode, config), filters, type_check)
        quantizing.quantize(chosen)
        drop_idle_slots(self)
        outdated.free_memory()
        if verbose:
            ranks.say(f"Quantized {len(chosen)} layers of {self._owner}.")

    def _cares(self) -> dict[Layer, Care]:
        """The layers that `quantize` must not treat like any other."""
        return {}

    def export(
        self,
        filepath: PathLike,
        format: str | None = None,
        verbose: bool | None = None,
        input_signature: Sequence[Nested[InputSpec | KerasTensor | ArrayLike]] | None = None,
        *,
        opset_version: int = export.onnx_file.OPSET,
    ) -> None:
        """Writes the forward pass as an ONNX file with a free batch axis. It needs the `onnx` extra.

        `input_signature` has an `InputSpec` or an example batch for each input, in place of what the model knows.
        """
        signature = [self._input_signature()] if input_signature is None else input_signature
        export.write(self, filepath, format, signature, opset_version)
        if verbose:
            ranks.say(f"Exported {self._owner} to '{filepath}'.")

    def _input_signature(self) -> Any:
        """Its `Input`s, or else floats of the shapes that it was built for, in batches of any size."""
        if self._declared_inputs():
            return self.input
        return Builder.of(self).inputs_like_first(self.variable_dtype, "input")

    def to_json(self, **kwargs: Any) -> str:
        """The architecture, without weights, for `model_from_json`. Keywords go to `json.dumps`."""
        return saving.model_to_json(self, **kwargs)

    def get_config(self) -> dict[str, Any]:
        """The graph, if the constructor was given one, and else the constructor's arguments."""
        graph, passed = Wiring.of(self).graph, vars(self).get("_constructed_with")
        was_given_symbols = symbols_in(passed) if passed else _takes_graph(type(self))
        if graph is None or not was_given_symbols:
            return shared_layers.described(super().get_config)
        layers = shared_layers.described(partial(graph_configs.to_config, graph))
        return {"name": self.name, "trainable": self.trainable, **layers, **marks.listed(self)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: dict[str, Any] | None = None) -> Self:
        """A new model, with new weights, from `get_config`."""
        its_marks = marks.stated(config)
        with registry.custom_object_scope(custom_objects), shared_layers.rejoining(), marks.applying(its_marks):
            if not config.keys() >= _GRAPH_KEYS:
                return super().from_config(config)
            others = {key: value for key, value in config.items() if key not in (*_GRAPH_KEYS, "trainable", marks.KEY)}
            model = cls(*graph_configs.from_config(config), **registry.deserialize(others))
        Weights.of(model).trainable = config.get("trainable", True)
        marks.put(model, its_marks)
        return model


class Functional(Model):
    """What `Model(inputs, outputs)` gives."""


def _layers_trained_whole(model: Model) -> set[Layer]:
    heads = (head for inner in layers_from(model) if isinstance(inner, Model) for head in inner._trained_whole())
    return {layer for head in heads for layer in layers_from(head)}


def quantized_layers(
    model: Model, config: QuantizationConfig, filters: Filters = None, type_check: bool = True
) -> dict[Quantizable, Choice]:
    """The layers that `model.quantize` changes, and how."""
    models = (inner for inner in layers_from(model) if isinstance(inner, Model))
    cares = {layer: care for inner in models for layer, care in inner._cares().items()}
    return quantizing.choose(model, config, filters, type_check, cares)


def _takes_graph(cls: type[Model]) -> bool:
    return cls.__init__ is Model.__init__ or "outputs" in parameters_of(cls.__init__)


def _shapes(symbols: Nested[KerasTensor]) -> Nested[Shape]:
    shapes: Nested[Shape] = shapes_of(symbols[0] if isinstance(symbols, list) and len(symbols) == 1 else symbols)
    return shapes
