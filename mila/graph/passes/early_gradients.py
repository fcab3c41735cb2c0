"""Computes a loss and its gradient in one pass, where the gradient's seed does not depend on the loss.

The logits of a language model are its largest tensor. This way they are read from memory once, and overwritten.
"""

from dataclasses import replace
from typing import Any

from mila.backend.contracts import fused
from mila.graph.backward import backward
from mila.graph.op import Op
from mila.graph.passes.rewriter import HANDLED, Rewriter
from mila.graph.tensor import Node, Tensor
from mila.graph.trace import Graph

_both = Op(fused.softmax_cross_entropy_and_gradient)


def join(graph: Graph) -> Graph:
    readers = graph.readers()
    for node in graph.nodes:
        if node.op.contract is fused.softmax_cross_entropy and node.state is not None and len(readers[node.state]) == 1:
            (later,) = readers[node.state]
            assert later is not None and later.op is backward
            if node not in (needed := _ancestors(later.inputs[1])):
                return join(_joined(graph, node, later, needed))
    return graph


def _ancestors(tensor: Tensor) -> set[Node]:
    found, pending = set(), [tensor]
    while pending:
        if (node := pending.pop().node) is not None and node not in found:
            found.add(node)
            pending += node.reads
    return found


def _joined(graph: Graph, forward: Node, later: Node, needed: set[Node]) -> Graph:
    position = graph.nodes.index(forward)
    seed_first = sorted(graph.nodes[position:], key=lambda node: node not in needed)
    new = Rewriter(replace(graph, nodes=(*graph.nodes[:position], *seed_first)))

    def visit(node: Node) -> Any:
        if node is not forward:
            return HANDLED if node is later else None
        gradient, losses = _both(*new.inputs(node), new(later.inputs[1]), **node.settings)
        new.substitute(later, gradient)
        return losses

    return new.run(visit)
