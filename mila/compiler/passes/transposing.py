"""Lets the transposes of 8-bit floats share launches: the two for a product, and those of the next few weights."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from mila.backend.contracts.float8 import MOST_TRANSPOSES
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.graph import Graph, Node
from mila.graph.control.body import is_light
from mila.graph.float8.encoding import transpose

_CACHED_BYTES = 16 << 20
"""Of the weights that are encoded ahead of their use."""


def share_launches(graph: Graph) -> Graph:
    transposes = [node for node in graph.nodes if node.op is transpose]
    if not transposes:
        return graph
    of_weights = _made_of_variables(graph)
    graph, groups = _with_weights_early(graph, [node for node in transposes if node in of_weights])
    readers, by_reader = graph.readers(), defaultdict(list)
    for node in transposes:
        if node not in of_weights and len(readers[node.outputs[0]]) == 1 and not readers[node.outputs[1]]:
            by_reader[readers[node.outputs[0]][0]].append(node)
    return _joined(graph, [*groups, *by_reader.values()])


def _made_of_variables(graph: Graph) -> set[Node]:
    found: set[Node] = set()
    for node in graph.nodes:
        are_ready = (x.node in found if x.node else x.variable is not None or x.trace is None for x in node.reads)
        if (is_light(node) or node.op is transpose) and all(are_ready):
            found.add(node)
    return found


def _with_weights_early(graph: Graph, transposes: list[Node]) -> tuple[Graph, list[list[Node]]]:
    """Moves those of each group, and what they need, up to the first of them."""
    groups: list[list[Node]] = []
    for node in transposes:
        last = groups[-1] if groups else []
        fits = len(last) < MOST_TRANSPOSES and sum(x.inputs[0].size for x in (*last, node)) <= _CACHED_BYTES
        if last and fits and node.site.is_backward == last[0].site.is_backward:
            last.append(node)
        else:
            groups.append([node])
    times = {node: time for time, node in enumerate(graph.nodes)}
    for group in groups:
        due, pending = times[group[0]], list(group)
        while pending:
            if times[node := pending.pop()] > due:
                times[node] = due
                pending += [x.node for x in node.reads if x.node]
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=times.__getitem__))), groups


def _joined(graph: Graph, groups: list[list[Node]]) -> Graph:
    """Each group takes the place of its last node."""
    new, group_of = Rewriter(graph), {node: group for group in groups for node in group}

    def visit(node: Node) -> Any:
        if (group := group_of.get(node)) is None:
            return None
        if node is group[-1]:
            formats = tuple(format for each in group for format in each.settings["formats"])
            results = transpose(*(x for each in group for x in new.inputs(each)), formats=formats)
            new.renamed.update(zip((y for each in group for y in each.outputs), results, strict=True))
        return HANDLED

    return new.run(visit)
