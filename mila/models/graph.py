"""The calls that lead from a functional model's inputs to its outputs."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from mila import tree
from mila.graph.scope import scope, scoped
from mila.graph.sites import Site
from mila.layers import InputLayer, KerasTensor, Layer
from mila.layers.symbolic import Call, Uses, symbols_in


class Enclosure(Layer):
    """A step that runs inner models. As with an op, a model lists not the step but the layers that it calls."""

    functions: dict[str, Any]


def layers_of(operation: Any) -> list[Layer]:
    """Those that a model lists for one of its steps."""
    if not isinstance(operation, Enclosure):
        return [operation] if isinstance(operation, Layer) else []
    inner = (layer for model in tree.flatten(operation.functions) for layer in model.layers)
    return [layer for layer in inner if not isinstance(layer, InputLayer)]


class LayerGraph:
    """`calls`, and `operations` (the layers and recorded ops), are in Keras's order: the farthest from an output first.

    Files list weights in that order, and a shared layer's moving averages depend on it.
    """

    def __init__(self, inputs: Any, outputs: Any) -> None:
        self.inputs, self.outputs = _checked("inputs", inputs), _checked("outputs", outputs)
        self.sources = {x: _source(x) for x in tree.flatten(inputs)}
        if len(self.sources) != len(tree.flatten(inputs)):
            raise ValueError(f"A model's `inputs` must differ from each other, but got {inputs}.")
        calls, first_seen = self._walk()
        of_call, of_operation = self._depths(calls)
        deepest_first = sorted(of_call, key=lambda call: -of_call[call])
        self.calls = list(dict.fromkeys([*map(self.origin, self.sources), *deepest_first]))
        operations = dict.fromkeys(call.operation for call in self.calls)
        self.operations = sorted(operations, key=lambda op: (-of_operation[op], first_seen.get(op, -1)))
        names = Counter(operation.name for operation in dict.fromkeys([*self.operations, *self.layers]))
        for name, count in names.items():
            if count > 1:
                raise ValueError(f"{count} layers of this model have the name '{name}'. Give each its own `name`.")

    @property
    def layers(self) -> list[Layer]:
        return list(dict.fromkeys(layer for operation in self.operations for layer in layers_of(operation)))

    @property
    def defined_inputs(self) -> list[KerasTensor]:
        """`sources`, in the order in which they were given. The graph itself takes a dict by its sorted keys."""
        return tree.leaves_as_given(self.inputs)

    def origin(self, x: KerasTensor) -> Call:
        """The call that gives `x` here. For an input, that is its `InputLayer`'s."""
        if x in self.sources:
            return Uses.of(self.sources[x]).first
        if x.made_by is None or isinstance(x.made_by.operation, InputLayer):
            raise ValueError(f"The model's outputs depend on {x}, which is not among its `inputs`. Add it to them.")
        return x.made_by

    def _walk(self) -> tuple[list[Call], dict[Any, int]]:
        """Depth first from the outputs, with a stack of its own. Also numbers the operations as it meets them."""
        finished: dict[Call, None] = {}
        first_seen: dict[Any, int] = {}
        pending = [(self.origin(x), False) for x in reversed(tree.flatten(self.outputs))]
        while pending:
            call, expanded = pending.pop()
            if expanded:
                finished[call] = None
            elif call not in finished:
                first_seen.setdefault(call.operation, len(first_seen))
                pending += [(call, True), *((self.origin(x), False) for x in reversed(call.inputs))]
        return list(dict.fromkeys([*map(self.origin, self.sources), *finished])), first_seen

    def _depths(self, calls: list[Call]) -> tuple[dict[Call, int], dict[Any, int]]:
        """The longest way to an output, from each call and from each operation."""
        of_call: defaultdict[Call, int] = defaultdict(int)
        of_operation: defaultdict[Any, int] = defaultdict(int)
        for call in reversed(calls):
            of_call[call] = of_operation[call.operation] = max(of_call[call], of_operation[call.operation])
            for parent in map(self.origin, call.inputs):
                of_call[parent] = max(of_call[parent], of_call[call] + 1)
        return of_call, of_operation

    def run(self, inputs: list[Any], apply: Callable[..., Any] = operator.call) -> Any:
        """The outputs for these flat inputs, by `apply(operation, *args, **kwargs)`. Values go after their last use."""
        values = dict(zip(self.sources, inputs, strict=True))
        readers = Counter([*(x for call in self.calls for x in call.inputs), *tree.flatten(self.outputs)])

        def take(x: Any) -> Any:
            if not isinstance(x, KerasTensor):
                return x
            readers[x] -= 1
            return values[x] if readers[x] else values.pop(x)

        for call in self.calls[len(self.sources) :]:
            args, kwargs = tree.map_structure(take, (call.args, call.kwargs))
            with scoped(site=Site(scope.site.places + call.places)) if call.places else nullcontext():
                results = tree.flatten(apply(call.operation, *args, **kwargs))
            for symbol, result in zip(tree.flatten(call.outputs), results, strict=True):
                if isinstance(symbol, KerasTensor) and symbol not in self.sources:
                    values[symbol] = result
        return tree.map_structure(take, self.outputs)

    def calls_by_operation(self) -> dict[Any, list[Call]]:
        grouped: dict[Any, list[Call]] = {operation: [] for operation in self.operations}
        for call in self.calls:
            grouped[call.operation].append(call)
        return grouped

    def histories(self) -> dict[KerasTensor, tuple[Any, int, int]]:
        """For each tensor: the operation that gives it, on which of its calls here, and as which of its outputs."""
        found = {
            x: (operation, number, index)
            for operation, calls in self.calls_by_operation().items()
            for number, call in enumerate(calls)
            for index, x in enumerate(symbols_in(call.outputs))
        }
        return found | {x: (source, 0, 0) for x, source in self.sources.items()}


def _checked(name: str, structure: Any) -> Any:
    leaves = tree.flatten(structure)
    if not leaves or not all(isinstance(leaf, KerasTensor) for leaf in leaves):
        raise ValueError(
            f"A model's `{name}` must be symbolic tensors, which come from `mila.Input` and from layers called on "
            f"them, but got {structure!r:.200}."
        )
    return tree.pack_sequence_as(structure, leaves)


def _source(x: KerasTensor) -> InputLayer:
    """A model may also start in the middle of another."""
    if x.made_by is not None and isinstance(x.made_by.operation, InputLayer):
        return x.made_by.operation
    return InputLayer(batch_shape=x.shape, dtype=x.dtype)
