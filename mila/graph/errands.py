"""Finds the nodes that give only scalars and can run beside a neighbour.

On a GPU each costs a launch's latency, which in a small step is as much as a layer.
"""

from itertools import pairwise

from mila.graph.backward import backward
from mila.graph.plan import Block, Plan
from mila.graph.tensor import Node

_SMALL = 1 << 12


def pair_errands(nodes: list[Node], plan: Plan) -> dict[Node, Node]:
    """For each node that takes one along, the errand just before or after it."""
    errands: dict[Node, Node] = {}
    paired: set[Node] = set()
    for pair in pairwise(nodes):
        for errand, host in (pair, pair[::-1]):
            if paired.isdisjoint(pair) and _is_errand(errand) and _is_host(host) and _are_apart(errand, host, plan):
                errands[host] = errand
                paired.update(pair)
    return errands


def _is_errand(node: Node) -> bool:
    is_plain = node.op.name in ("elementwise", "reduce")
    return is_plain and all(x.size == 1 for x in node.results) and all(x.size <= _SMALL for x in node.reads)


def _is_host(node: Node) -> bool:
    """An errand may read the fault flag, so its host must not set it."""
    return (node.op is backward or node.op.contract.stops_on_fault) and not node.op.contract.checks


def _are_apart(a: Node, b: Node, plan: Plan) -> bool:
    """Whether neither writes memory that the other uses."""
    (a_writes, a_reads), (b_writes, b_reads) = _footprint(a, plan), _footprint(b, plan)
    clashes = [(a_writes, b_writes + b_reads), (a_reads, b_writes)]
    return not any(_overlap(x, y) for first, second in clashes for x in first for y in second)


def _footprint(node: Node, plan: Plan) -> tuple[list[Block], list[Block]]:
    owners = [node, node.inputs[0].node] if node.op is backward else [node]
    private = [block for owner in owners for _, block in plan.private[owner]]
    written = [plan.block(x) for x in node.outputs if x is not None]
    return written + private, [plan.block(x) for x in node.reads[node.op is backward :]]


def _overlap(a: Block, b: Block) -> bool:
    if (a.fixed is None) != (b.fixed is None):
        return False
    a_start, b_start = (block.offset if block.fixed is None else block.fixed.address for block in (a, b))
    return a_start < b_start + b.nbytes and b_start < a_start + a.nbytes
