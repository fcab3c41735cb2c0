"""Keras's `Operation` and `Function`: steps of a functional model that have no dtype policy of their own."""

from typing import Any

from mila import tree
from mila.layers import KerasTensor, Layer
from mila.layers.tracking import Tracker
from mila.models.graph import LayerGraph
from mila.models.inputs import matched
from mila.models.wiring import Wiring


class Operation(Layer):
    """A `call` on tensors or symbols that takes its arguments in the dtypes that they have."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name, autocast=False)


class Function(Operation):
    """The calls that lead from symbolic `inputs` to `outputs`, to be made again on other values."""

    def __init__(self, inputs: Any, outputs: Any, name: str | None = None) -> None:
        super().__init__(name)
        Wiring.of(self).connect((inputs, outputs))
        Tracker.of(self).hold(self._graph.layers)
        self._convert_input_args, self.built = False, True

    @property
    def _graph(self) -> LayerGraph:
        graph = Wiring.of(self).graph
        assert graph is not None
        return graph

    @property
    def inputs(self) -> list[KerasTensor]:
        """The symbolic inputs, as a flat list."""
        return list(self._graph.sources)

    @property
    def outputs(self) -> list[KerasTensor]:
        """The symbolic outputs, as a flat list."""
        return tree.flatten(self._graph.outputs)

    def call(self, inputs: Any) -> Any:
        return self._graph.run(matched(self._owner, self._graph, inputs))
