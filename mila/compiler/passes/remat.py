"""Gives the backward pass of each stretch its own copy of the forward nodes that it needs, just in time.

It follows `common_subexpressions`, which would merge the copies away. Random keys are inputs like any other, so a copy
draws what its original drew, and a copy writes no variable.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from mila.graph import Graph, Node, Tensor
from mila.graph.op import base_of
from mila.graph.scope import scoped
from mila.graph.stages import Stage, Stretch

Path = tuple[Stretch, ...]


class _Cut:
    """What is computed again if stretches count down to one depth. Those within are parts of the ones around them."""

    def __init__(self, graph: Graph, depth: int) -> None:
        self.paths = {node: _path_of(node)[:depth] for node in graph.nodes}
        self._leaving = {base_of(x) for x in graph.results}
        for node in graph.nodes:
            bases = map(base_of, node.reads)
            self._leaving.update(x for x in bases if x.node and self.paths[x.node] != self.paths[node])

    def is_repeated(self, x: Tensor, path: Path) -> bool:
        """What leaves a stretch is kept, since the next one starts from it."""
        node = x.node
        if node is None or not path or self.paths[node] != path or node.stage.is_backward:
            return False
        return base_of(x) not in self._leaving and node.op.can_repeat(node)

    def bytes_held(self) -> int:
        """Roughly: all that is kept for the backward pass, and the most that one stretch adds to it."""
        kept: set[Tensor] = set()
        added: defaultdict[Path, set[Tensor]] = defaultdict(set)
        repeated: set[Node | None] = set()
        for node, path in reversed(self.paths.items()):
            for x in node.reads if node.stage.is_backward or node in repeated else ():
                if self.is_repeated(x, path):
                    repeated.add(x.node)
                    added[path].update([base_of(x)] if node.stage.is_backward else [])
                elif x.node is not None and not x.node.stage.is_backward:
                    kept.add(base_of(x))
        return _bytes_of(kept) + max(map(_bytes_of, added.values()), default=0)


def _path_of(node: Node) -> Path:
    return tuple(stretch for stretch in node.stage.stretches if stretch.counts)


def _bytes_of(tensors: set[Tensor]) -> int:
    return sum(x.spec.nbytes for x in tensors)


def repeat_stretches(graph: Graph) -> Graph:
    """Of nested stretches, it takes the level that holds the least memory, so nothing is computed more than twice."""
    deepest = max((len(_path_of(node)) for node in graph.nodes if node.stage.is_backward), default=0)
    if not deepest:
        return graph
    cut = min((_Cut(graph, depth) for depth in range(1, deepest + 1)), key=_Cut.bytes_held)
    times = {node: time for time, node in enumerate(graph.nodes)}
    copies: dict[Any, Any] = {}

    def inputs_of(node: Node) -> tuple[Any, ...]:
        return tuple(copies[x] if x is not None and cut.is_repeated(x, cut.paths[node]) else x for x in node.inputs)

    def missing_for(node: Node) -> list[Node]:
        found, pending = set[Node](), list(node.reads)
        while pending:
            x = pending.pop()
            if x.node and x.node not in found and x not in copies and cut.is_repeated(x, cut.paths[node]):
                found.add(x.node)
                pending += x.node.reads
        return sorted(found, key=times.__getitem__)

    with graph.trace.capture() as nodes:
        for node in graph.nodes:
            if node.stage.is_backward:
                for original in missing_for(node):
                    with scoped(owner=original.owner, stage=Stage(original.stage.stretches, is_backward=True)):
                        copy = original.op.emit(original.on(inputs_of(original)))
                    copies.update(zip(original.results, copy.results, strict=True))
                node.inputs = inputs_of(node)
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
