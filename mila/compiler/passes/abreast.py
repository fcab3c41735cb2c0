"""Puts two operations next to each other, for the plan to run at once, if each alone would leave a GPU mostly idle.

Such are the two directions of a `Bidirectional`, and the gradients of two tables.
"""

from dataclasses import replace

from mila.graph import Graph, Node
from mila.graph.backward import forward_of

_CHAINS = "lstm", "gru", "scatter_add", "sum_rows"


def is_a_chain(node: Node) -> bool:
    """Whether its time goes to small steps that wait for each other."""
    forward = forward_of(node)
    return forward.op.name in _CHAINS and not forward.replaced_class


def pair_chains(graph: Graph) -> Graph:
    if not graph.context.is_asynchronous:
        return graph
    nodes, first = list(graph.nodes), None
    for time, node in enumerate(graph.nodes):
        if not is_a_chain(node):
            continue
        if first is not None and (order := _abreast(nodes[first : time + 1])):
            nodes[first : time + 1], first = order, None
        else:
            first = time
    return replace(graph, nodes=tuple(nodes))


def _abreast(nodes: list[Node]) -> list[Node] | None:
    """An order in which the last node follows the first at once, unless it needs that one."""
    first, *between, last = nodes
    needing: set[Node | None] = {first}
    for node in nodes[1:]:
        if any(x.node in needing for x in node.reads):
            needing.add(node)
    if last in needing:
        return None
    return [*(n for n in between if n not in needing), first, last, *(n for n in between if n in needing)]
