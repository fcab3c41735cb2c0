"""Starts each sum over the ranks as soon as its inputs exist, so that it runs beside the rest of the backward pass."""

from bisect import bisect
from dataclasses import replace

from mila.graph import Graph, Node, primitives
from mila.graph.elementwise import Elementwise
from mila.graph.op import View
from mila.graph.sharding import await_scatter, reduce_scatter
from mila.graph.sharing import all_reduce

_SUMS = all_reduce, reduce_scatter


def hoist_reductions(graph: Graph) -> Graph:
    """They keep their order, which all ranks must agree on, and take along the arithmetic that only they read.

    A reduce-scatter is awaited when the backward pass has filled a further bucket, which frees its whole gradients.
    """
    if not any(node.op in _SUMS for node in graph.nodes):
        return graph
    readers = graph.readers()
    hoisted: set[Node | None] = set()
    for node in reversed(graph.nodes):
        is_light = isinstance(node.op, Elementwise | View) or node.op is primitives.pad
        if node.op in _SUMS or (is_light and hoisted.issuperset(readers[node.outputs[0]])):
            hoisted.add(node)
    times: dict[Node, int] = {}
    previous = -1
    for time, node in enumerate(graph.nodes):
        times[node] = max((times[x.node] for x in node.reads if x.node), default=-1) if node in hoisted else time
        if node.op in _SUMS:
            times[node] = previous = max(times[node], previous)
    starts = [*(times[node] for node in graph.nodes if node.op is reduce_scatter), len(graph.nodes)]
    for node in graph.nodes:
        if node.op is await_scatter:
            times[node] = min(times[node], starts[bisect(starts, times[node.inputs[0].node])])
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=times.__getitem__)))
