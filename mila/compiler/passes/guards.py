"""Keeps a program that meets a fault from changing any variable."""

from dataclasses import replace
from itertools import groupby

from mila.backend.core.faults import NotFiniteError
from mila.graph import Graph, Node, Tensor, elementwise, faults


def check_before_updates(graph: Graph) -> Graph:
    """An update in place cannot be taken back, so it waits for every check that does not need its result.

    The checks for NaN among those are merged, which saves launches.
    """
    if not any(node.op is faults.check for node in graph.nodes):
        return graph
    written = set(graph.writes.values())
    turns: dict[Node, int] = {}
    """Odd for updates. Other nodes take the first even turn that their inputs allow."""
    last_call = 0
    for node in graph.nodes:
        is_update = node.op.contract.stops_on_fault and not written.isdisjoint(node.results)
        ready = max((turns[x.node] + turns[x.node] % 2 for x in node.reads if x.node in turns), default=0)
        if node.op.contract.pauses and node.op.has_effect(node):  # Calls of Python keep their order.
            ready = last_call = max(ready, last_call)
        turns[node] = ready + 1 if is_update else ready
    nodes: list[Node] = []
    for _, turn in groupby(sorted(graph.nodes, key=turns.__getitem__), turns.__getitem__):
        nodes += _with_checks_merged(graph, list(turn))
    return replace(graph, nodes=tuple(nodes))


def _with_checks_merged(graph: Graph, nodes: list[Node]) -> list[Node]:
    """A GPU reports any one of a node's failures, so what is computed from a checked array has a second node."""
    causes: list[Node] = []
    effects: list[Node] = []
    checked, derived = set[Tensor](), set[Tensor]()
    for node in nodes:
        if _is_check_for_nan(node):
            (causes if derived.isdisjoint(node.inputs) else effects).append(node)
            checked.update(x for x in node.inputs if x.shape)
        elif any(x in checked or x in derived for x in node.reads):
            derived.update(node.results)
    with graph.trace.capture() as merged:
        for checks in filter(None, (causes, effects)):
            bounds = tuple(bounds for node in checks for bounds in node.settings["bounds"])
            faults.check(*(x for node in checks for x in node.inputs), bounds=bounds)
    return [*(node for node in nodes if not _is_check_for_nan(node)), *merged]


def _is_check_for_nan(node: Node) -> bool:
    return node.op is faults.check and node.settings["bounds"][0].fault.kind is NotFiniteError


def guard_writes(graph: Graph) -> Graph:
    """In a program that checks values, makes every change of a variable depend on there being no fault."""
    if not graph.writes or not any(node.op.contract.checks for node in graph.nodes):
        return graph
    safe = _safe_updates(graph)
    with graph.trace.capture() as guards:
        healthy = faults.flag_on(graph.context) == 0
        writes = {
            variable: value if value in safe else elementwise.where(healthy, value, graph.trace.initial(variable))
            for variable, value in graph.writes.items()
        }
    return replace(graph, nodes=(*graph.nodes, *guards), writes=writes)


def _safe_updates(graph: Graph) -> set[Tensor]:
    """The values that come from a variable by updates which stop on a fault."""
    stored, safe = set(graph.trace.stored.values()), set[Tensor]()
    for node in graph.nodes:
        if node.op.contract.stops_on_fault:
            pairs = zip(node.op.updated_slots(node), node.outputs, strict=True)
            safe.update(
                y
                for slot, y in pairs
                if slot is not None and (node.inputs[slot] in stored or node.inputs[slot] in safe)
            )
    return safe
