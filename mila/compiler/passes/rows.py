"""Keeps the gradient of a large table as the few rows that a batch touches, if only the optimizer reads it."""

from typing import Any

from mila import dtypes
from mila.backend.contracts import rows as contracts
from mila.backend.contracts.adamw import ADAMW_SCALARS, ADAMW_SLOTS, adamw
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.graph import Graph, Node, Tensor, elementwise, faults, primitives
from mila.graph.op import Op

sum_rows = Op(contracts.sum_rows)
_LEAST_SAVING = 4
"""The dense gradient must be so many times as large as the rows and their places."""


def keep_sparse(graph: Graph) -> Graph:
    readers = graph.readers()

    def rows_suffice(x: Tensor) -> bool:
        return all(node is not None and takes_rows(node, x) for node in readers[x])

    def takes_rows(node: Node, x: Tensor) -> bool:
        if node.op.contract is adamw:
            gradient_slots = _gradient_slots(node)
            return all(slot in gradient_slots for slot, read in enumerate(node.inputs) if read is x)
        if _scales(node, x):
            return rows_suffice(node.outputs[0])
        return node.op in (faults.check, primitives.sum_of_squares)

    chosen = {node for node in graph.nodes if _is_mostly_zeros(node) and rows_suffice(node.outputs[0])}
    return _with_rows(graph, chosen) if chosen else graph


def _with_rows(graph: Graph, scatters: set[Node]) -> Graph:
    new = Rewriter(graph)
    places: dict[Tensor, Tensor] = {}
    """For each of the old graph's tensors that has become rows."""

    def visit(node: Node) -> Any:
        sparse = next((x for x in node.inputs if x in places), None)
        if sparse is None and node not in scatters:
            return None
        inputs, out = list(new.inputs(node)), node.outputs[0]
        if node in scatters:
            new.renamed[out], places[out] = sum_rows(*inputs, length=out.shape[0])
            return HANDLED
        if sparse is not None and _scales(node, sparse):
            new.renamed[out], places[out] = node.op(*inputs, **node.settings), places[sparse]
            return HANDLED
        if node.op.contract is adamw:
            for slot in _gradient_slots(node):
                inputs[slot + 1] = places.get(node.inputs[slot])
            return node.op(*inputs, **node.settings)
        return None

    return new.run(visit)


def _is_mostly_zeros(node: Node) -> bool:
    if node.op is not primitives.scatter_add or node.settings["axis"]:
        return False
    updates: Tensor = node.inputs[0]
    out: Tensor = node.outputs[0]
    return out.dtype == "float32" and updates.size > 0 and _LEAST_SAVING * (updates.size + out.shape[0]) <= out.size


def _scales(node: Node, x: Tensor) -> bool:
    """Whether the node only multiplies `x` by a number or rounds it, which leaves its zeros as they are."""
    if node.op not in (elementwise.multiply, elementwise.cast):
        return False
    return dtypes.is_float(node.outputs[0].dtype) and all(other is x or not other.shape for other in node.inputs)


def _gradient_slots(node: Node) -> range:
    """Each is followed by the slot for its places."""
    return range(ADAMW_SCALARS, len(node.inputs), ADAMW_SLOTS)
