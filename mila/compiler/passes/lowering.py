"""The passes that every program needs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mila.compiler.passes.rewriter import Rewriter
from mila.graph import Graph, Node, Tensor, primitives, tape
from mila.graph.op import base_of
from mila.graph.tensor import blanks


def strip(graph: Graph) -> Graph:
    """Drops what only users' code needed to know about tensors."""
    for x in (*graph.trace.inputs, *(x for node in graph.nodes for x in node.results)):
        if x.padding or x.unrounded or x.activation:
            x.padding = x.unrounded = x.activation = None
    return graph


def differentiate(graph: Graph) -> Graph:
    """Answers each request for gradients. After this, tapes mean nothing."""
    new = Rewriter(graph)

    def visit(node: Node) -> Any:
        if node.op is not tape.request:
            return None
        recorded = list(new.tape(node.settings["tape"]).nodes)
        return tape.answer(recorded, new.inputs(node), node.settings["targets"], node.settings["rows"], graph.context)

    result = new.run(visit)
    for node in result.nodes:
        node.tapes = ()
    return result


def _expand(graph: Graph, chosen: Callable[[Node], bool]) -> Graph:
    """Also the chosen nodes of the bodies that it puts in."""
    new = Rewriter(graph)

    def visit(node: Node) -> Any:
        if not chosen(node):
            return None
        with graph.trace.capture() as parts:
            outputs = node.op.expand(new.inputs(node), node.settings)
        for part in parts:
            part.tapes = node.tapes
            if (found := visit(part)) is None:
                new.keep(part)
            else:
                new.substitute(part, found)
        return [y if y is None else new(y) for y in outputs]

    return new.run(visit)


def dissolve(graph: Graph) -> Graph:
    return _expand(graph, lambda node: node.op.dissolves and not node.replaced_class)


def expand_composites(graph: Graph) -> Graph:
    """Puts its body in the place of each node that the device has no kernel for."""
    return _expand(graph, lambda node: not node.op.has_kernel(node, graph.context))


def expand_as_eager_ops_do(graph: Graph) -> Graph:
    """Some ops prefer their bodies only in a trace, where those fuse."""
    return _expand(graph, lambda node: not node.op.has_kernel(node.on(blanks(node.inputs)), graph.context))


def expand_fused(graph: Graph) -> Graph:
    return _expand(graph, lambda node: node.op.body is not None and node.op.rule is node.op.pull_back is None)


def detach_results(graph: Graph) -> Graph:
    """Copies the results that are still some variable's stored value, which another write might change."""

    def detached(tensor: Tensor) -> Tensor:
        root = base_of(tensor)
        return primitives.copy(tensor) if root.node is None and root.variable in graph.writes else tensor

    with graph.trace.capture() as copies:
        outputs = tuple(map(detached, graph.outputs))
        writes = {variable: detached(value) for variable, value in graph.writes.items()}
    return replace(graph, nodes=(*graph.nodes, *copies), outputs=outputs, writes=writes)
