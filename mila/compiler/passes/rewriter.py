"""Copies a graph node by node, letting a pass put something else in a node's place."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mila.graph import Graph, Node, Tensor
from mila.graph.scope import Tape, scope, scoped


class Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.renamed: dict[Any, Any] = {}
        self._tapes: dict[object, Tape] = {}

    def __call__(self, tensor: Any) -> Tensor:
        """The new graph's tensor for one of the old graph's."""
        found: Tensor = self.renamed.get(tensor, tensor)
        return found

    def inputs(self, node: Node) -> tuple[Any, ...]:
        return tuple(map(self.renamed.get, node.inputs, node.inputs))

    def tape(self, label: object) -> Tape:
        """The new nodes that carry this label."""
        return self._tapes.get(label) or self._tapes.setdefault(label, Tape(label))

    def copy(self, node: Node) -> Node:
        new = node.on(self.inputs(node))
        if node.addends:
            new.addends = tuple(map(self, node.addends))
        if scope.trace is None or scope.tapes:
            node.op.emit(new)
        else:
            scope.trace.add(new)
        self.renamed.update(zip((*node.outputs, *node.saved), (*new.outputs, *new.saved), strict=True))
        return new

    def substitute(self, node: Node, outputs: Tensor | Sequence[Tensor | None]) -> None:
        for old, new in zip(node.outputs, (outputs,) if isinstance(outputs, Tensor) else outputs, strict=True):
            if old is not None:
                assert new is not None
                assert (old.shape, old.dtype) == (new.shape, new.dtype), f"{node.op}: {old.spec} became {new.spec}"
                self.renamed[old] = new

    def run(self, visit: Callable[[Node], Any], finish: Callable[[], None] = lambda: None) -> Graph:
        """`visit` returns a node's new outputs, or None to have it copied, or `HANDLED`."""
        with self.graph.trace.capture() as nodes, scoped(autocast=None, owner=None):
            for node in self.graph.nodes:
                scope.owner, scope.tapes = node.owner, tuple(map(self.tape, node.tapes))
                outputs = visit(node)
                if outputs is None:
                    self.copy(node)
                elif outputs is not HANDLED:
                    self.substitute(node, outputs)
            scope.owner, scope.tapes = None, ()
            finish()
        writes = {variable: self(tensor) for variable, tensor in self.graph.writes.items()}
        return replace(self.graph, nodes=tuple(nodes), outputs=tuple(map(self, self.graph.outputs)), writes=writes)


HANDLED = object()
