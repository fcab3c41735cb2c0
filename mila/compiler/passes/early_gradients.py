"""Computes a loss and its gradient in one pass, where the gradient's seed does not depend on the loss.

The logits of a language model are its largest tensor. This way they are read from memory once, and overwritten.
"""

from dataclasses import replace
from typing import Any

from mila.backend.contracts import fused
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.graph import Graph, Node, Op, Tensor
from mila.graph.backward import backward

loss_and_gradient = Op(fused.softmax_cross_entropy_and_gradient)


def join(graph: Graph) -> Graph:
    pairs = _pairs(graph)
    if not pairs:
        return graph
    new, absorbed = Rewriter(replace(graph, nodes=_seeds_first(graph.nodes, pairs))), set(pairs.values())

    def visit(node: Node) -> Any:
        if node not in pairs:
            return HANDLED if node in absorbed else None
        gradient, losses = loss_and_gradient(*new.inputs(node), new(_seed(pairs[node])), **node.settings)
        new.substitute(pairs[node], gradient)
        return losses

    return new.run(visit)


def _seed(gradient: Node) -> Tensor:
    seed: Tensor = gradient.inputs[0]
    return seed


def _is_loss(node: Node) -> bool:
    return node.op.contract is fused.softmax_cross_entropy


def _pairs(graph: Graph) -> dict[Node, Node]:
    """The backward node of each loss whose seed depends neither on it nor on a later loss."""
    latest_loss: dict[Node | None, int] = {None: -1}
    for time, node in enumerate(graph.nodes):
        latest_loss[node] = time if _is_loss(node) else max((latest_loss[x.node] for x in node.reads), default=-1)
    readers, pairs = graph.readers(), {}
    for node in filter(_is_loss, graph.nodes):
        if node.saved and len(readers[node.saved[0]]) == 1:
            (later,) = readers[node.saved[0]]
            assert later is not None and later.op is backward
            if latest_loss[_seed(later).node] < latest_loss[node]:
                pairs[node] = later
    return pairs


def _seeds_first(nodes: tuple[Node, ...], pairs: dict[Node, Node]) -> tuple[Node, ...]:
    """The same order, but with what each seed needs ahead of its loss."""
    times = {node: time for time, node in enumerate(nodes)}
    placed: dict[Node, None] = {}
    for node in nodes:
        needed, pending = set(), [_seed(pairs[node])] if node in pairs else []
        while pending:
            if (source := pending.pop().node) is not None and source not in placed and source not in needed:
                needed.add(source)
                pending += source.reads
        placed.update(dict.fromkeys([*sorted(needed, key=times.__getitem__), node]))
    return tuple(placed)
