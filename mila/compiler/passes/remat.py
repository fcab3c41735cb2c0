"""Gives the backward pass of each stretch its own copy of the forward nodes that it needs, just in time.

It follows `common_subexpressions`, which would merge the copies away, and `addends`, so that a copy rounds as its
original does. Random keys are inputs like any other, so it draws the same too. A copy writes no variable.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mila.graph import Graph, Node, Tensor, primitives
from mila.graph.op import base_of
from mila.graph.scope import scoped
from mila.graph.sites import Place, Site

Path = tuple[Place, ...]
"""Names a part that is computed again as one. It is empty for a node in none."""


class _Cut:
    """What is computed again if the stretches at one depth are cut after every `length` calls within them."""

    def __init__(self, graph: Graph, depth: int, length: int) -> None:
        def path_of(site: Site) -> Path:
            places = _counted(site)
            if len(places) < depth:
                return places
            stretch, calls = places[depth - 1]
            return *places[: depth - 1], Place(stretch, calls // length)

        paths = {site: path_of(site) for site in {node.site for node in graph.nodes}}
        self.paths = {node: paths[node.site] for node in graph.nodes}
        self._leaving = {base_of(x) for x in graph.results}
        for node in graph.nodes:
            bases = map(base_of, node.reads)
            self._leaving.update(x for x in bases if x.node and self.paths[x.node] != self.paths[node])

    def is_repeated(self, x: Tensor, path: Path) -> bool:
        """What leaves a part is kept, since the next one starts from it.

        So is the result of a reduction, which is small, and which another kernel might sum in another order.
        """
        node = x.node
        if node is None or not path or self.paths[node] != path or node.site.is_backward:
            return False
        return base_of(x) not in self._leaving and node.op is not primitives.reduce and node.op.can_repeat(node)

    def bytes_held(self) -> int:
        """Roughly: all that is kept for the backward pass, and the most that one part adds to it."""
        kept: set[Tensor] = set()
        added: defaultdict[Path, set[Tensor]] = defaultdict(set)
        repeated: set[Node | None] = set()
        for node, path in reversed(self.paths.items()):
            for x in node.reads if node.site.is_backward or node in repeated else ():
                if self.is_repeated(x, path):
                    repeated.add(x.node)
                    added[path].update([base_of(x)] if node.site.is_backward else [])
                elif x.node is not None and not x.node.site.is_backward:
                    kept.add(base_of(x))
        return _bytes_of(kept) + max(map(_bytes_of, added.values()), default=0)


def _counted(site: Site) -> Path:
    return tuple(place for place in site.places if place.stretch.counts)


def _cuts(graph: Graph) -> Iterator[_Cut]:
    """At each depth, in lengths that double until a part is the whole stretch."""
    paths = list(map(_counted, {node.site for node in graph.nodes if node.site.is_backward}))
    for depth in range(1, 1 + max(map(len, paths), default=0)):
        most = max(path[depth - 1].calls for path in paths if len(path) >= depth)
        yield from (_Cut(graph, depth, 1 << power) for power in range(most.bit_length() + 1))


def _bytes_of(tensors: set[Tensor]) -> int:
    return sum(x.spec.nbytes for x in tensors)


def repeat_stretches(graph: Graph) -> Graph:
    """It takes the one cut that holds the least memory, so nothing is computed more than twice."""
    cut = min(_cuts(graph), key=_Cut.bytes_held, default=None)
    if cut is None:
        return graph
    times = {node: time for time, node in enumerate(graph.nodes)}
    copies: dict[Any, Any] = {}

    def seen_by(node: Node, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(copies[x] if x is not None and cut.is_repeated(x, cut.paths[node]) else x for x in tensors)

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
            if node.site.is_backward:
                for original in missing_for(node):
                    with scoped(owner=original.owner, site=Site(original.site.places, is_backward=True)):
                        copy = original.op.emit(original.on(seen_by(original, original.inputs)))
                    copy.addends = seen_by(original, original.addends)
                    copies.update(zip(original.results, copy.results, strict=True))
                node.inputs, node.addends = seen_by(node, node.inputs), seen_by(node, node.addends)
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
