"""Finds the nodes that can run beside a neighbour: those that give only scalars, and two chains of small steps.

On a GPU a scalar costs a launch's latency, which in a small step is as much as a layer.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise

from mila.compiler.passes.abreast import is_a_chain
from mila.graph import Node, Tensor
from mila.graph.backward import backward
from mila.graph.regions import region

Place = Callable[[Tensor], object]
"""Gives the piece of memory that a tensor lies in."""
_SMALL = 1 << 12


def pair_errands(nodes: Iterable[Node], place: Place) -> dict[Node, Node]:
    """For each node that takes one along, the errand just before or after it."""
    errands: dict[Node, Node] = {}
    paired: set[Node] = set()
    for pair in pairwise(nodes):
        for errand, host in (pair, pair[::-1]):
            fits = (_is_errand(errand) and _is_host(host)) or all(map(is_a_chain, pair))
            if fits and paired.isdisjoint(pair) and _are_apart(errand, host, place):
                errands[host] = errand
                paired.update(pair)
    return errands


def _is_errand(node: Node) -> bool:
    return node.op is region and all(x.size == 1 for x in node.results) and all(x.size <= _SMALL for x in node.reads)


def _is_host(node: Node) -> bool:
    """An errand may read the fault flag, so its host must not set it."""
    return (node.op is backward or node.op.contract.stops_on_fault) and not node.op.contract.checks


def _are_apart(a: Node, b: Node, place: Place) -> bool:
    """Whether neither writes memory that the other uses."""

    def places(tensors: Iterable[Tensor | None]) -> set[object]:
        return {place(x) for x in tensors if x is not None}

    a_reads, b_reads = places(a.reads), places(b.reads)
    return places(a.results).isdisjoint(places(b.results) | b_reads) and places(b.results).isdisjoint(a_reads)
