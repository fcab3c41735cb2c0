"""How a model's layers are connected, where that is known."""

from typing import Any

from mila.layers.parts import Part
from mila.models.graph import LayerGraph


class Wiring(Part):
    is_functional = False
    """The model was made from its graph, rather than a layer at a time or in a `call`."""
    is_declared = False
    """The user gave the graph's inputs. Otherwise they only describe the first batch."""
    _ends: tuple[Any, Any] | None = None
    _graph: LayerGraph | None = None

    def connect(self, ends: tuple[Any, Any] | None) -> None:
        """Sets the inputs and outputs. The graph between them is found when it is asked for."""
        self._ends, self._graph = ends, None

    @property
    def graph(self) -> LayerGraph | None:
        if self._graph is None and self._ends is not None:
            self._graph = LayerGraph(*self._ends)
        return self._graph

    def __getstate__(self) -> dict[str, Any]:
        """Pickled symbols lose their history, so the graph has to keep it."""
        return vars(self) | {"_graph": self.graph}
