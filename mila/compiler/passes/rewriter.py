"""Goes through a graph node by node, letting a pass put something else in a node's place.

The nodes that stay are moved and not copied, so the old graph is used up.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mila.graph import Graph, Node, Tensor
from mila.graph.scope import Tape, scope, scoped
from mila.graph.sites import FORWARD


class Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.renamed: dict[Any, Any] = {}
        self._tapes: dict[object, Tape] = {}
        self._kept: set[Node] = set()

    def __call__(self, tensor: Any) -> Tensor:
        """The new graph's tensor for one of the old graph's."""
        found: Tensor = self.renamed.get(tensor, tensor)
        return found

    def inputs(self, node: Node) -> tuple[Any, ...]:
        return tuple(map(self.renamed.get, node.inputs, node.inputs))

    def tape(self, label: object) -> Tape:
        """The new nodes that carry this label."""
        return self._tapes.get(label) or self._tapes.setdefault(label, Tape(label))

    def keep(self, node: Node) -> Node:
        """Moves the node into the new graph."""
        if not self.renamed.keys().isdisjoint(node.inputs):
            node.inputs = self.inputs(node)
        if node.addends:
            node.addends = tuple(map(self, node.addends))
        self.graph.trace.nodes.append(node)
        for label in node.tapes:
            self.tape(label).nodes.append(node)
        self._kept.add(node)
        return node

    def has(self, tensor: Tensor) -> bool:
        """Whether the new graph has a tensor for this one yet."""
        return tensor.node is None or tensor.node in self._kept or tensor in self.renamed

    def substitute(self, node: Node, outputs: Tensor | Sequence[Tensor | None]) -> None:
        for old, new in zip(node.outputs, (outputs,) if isinstance(outputs, Tensor) else outputs, strict=True):
            if old is not None:
                assert new is not None
                assert (old.shape, old.dtype) == (new.shape, new.dtype), f"{node.op}: {old.spec} became {new.spec}"
                self.renamed[old] = new

    def run(self, visit: Callable[[Node], Any], finish: Callable[[], None] = lambda: None) -> Graph:
        """`visit` returns a node's new outputs, or None to have it kept, or `HANDLED`."""
        with self.graph.trace.capture() as nodes, scoped(autocast=None, owner=None, site=FORWARD):
            labels: tuple[object, ...] = ()
            for node in self.graph.nodes:
                scope.owner, scope.site = node.owner, node.site
                if node.tapes != labels:
                    labels, scope.tapes = node.tapes, tuple(map(self.tape, node.tapes))
                outputs = visit(node)
                if outputs is None:
                    self.keep(node)
                elif outputs is not HANDLED:
                    self.substitute(node, outputs)
            scope.owner, scope.site, scope.tapes = None, FORWARD, ()
            finish()
        writes = {variable: self.renamed.get(x, x) for variable, x in self.graph.writes.items()}
        return replace(self.graph, nodes=tuple(nodes), outputs=tuple(map(self, self.graph.outputs)), writes=writes)


HANDLED = object()
