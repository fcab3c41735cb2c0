"""Starts each all-reduce as soon as its inputs exist, so that it runs beside the rest of the backward pass."""

from dataclasses import replace

from mila.graph import Graph, Node
from mila.graph.elementwise import Elementwise
from mila.graph.op import View
from mila.graph.sharing import all_reduce


def hoist_reductions(graph: Graph) -> Graph:
    """They keep their order, which all ranks must agree on, and take along the arithmetic that only they read."""
    if not any(node.op is all_reduce for node in graph.nodes):
        return graph
    readers = graph.readers()
    hoisted: set[Node | None] = set()
    for node in reversed(graph.nodes):
        is_light = isinstance(node.op, Elementwise | View)
        if node.op is all_reduce or (is_light and hoisted.issuperset(readers[node.outputs[0]])):
            hoisted.add(node)
    times: dict[Node, int] = {}
    previous = -1
    for time, node in enumerate(graph.nodes):
        times[node] = max((times[x.node] for x in node.reads if x.node), default=-1) if node in hoisted else time
        if node.op is all_reduce:
            times[node] = previous = max(times[node], previous)
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=times.__getitem__)))
