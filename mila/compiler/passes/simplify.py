"""Passes that only remove work."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from mila.backend.policy import device
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.graph import Graph, Node, Tensor, elementwise, primitives
from mila.graph.scope import scoped
from mila.graph.tensor import SMALL
from mila.graph.trace import needed


def drop_dead_code(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(needed(graph.nodes, graph.results)[0]))


def drop_identities(graph: Graph) -> Graph:
    """Drops ops that change nothing, and reads a variable's 16-bit copy instead of casting it."""
    new = Rewriter(graph)

    def visit(node: Node) -> Any:
        inputs, out = new.inputs(node), node.outputs[0]
        if node.op in (primitives.stop_gradient, primitives.gate):
            return inputs[0]
        if node.op is primitives.reshape:
            (x,) = inputs
            return primitives.as_shape(x.node.inputs[0] if x.node and x.node.op is node.op else x, out.shape)
        if node.op is primitives.window and not any(node.settings["starts"]) and set(node.settings["steps"]) == {1}:
            return primitives.leading(inputs[0], shape=out.shape) if out.shape[1:] == inputs[0].shape[1:] else None
        if node.op is elementwise.multiply:
            return next((a for a, b in (inputs, inputs[::-1]) if a.shape == out.shape and _is_one(b)), None)
        if (
            node.op is elementwise.cast
            and inputs[0].node is None
            and inputs[0].trace
            and inputs[0].variable is not None
        ):
            narrow = inputs[0].variable.narrow
            return graph.trace.initial(narrow) if narrow is not None and narrow.spec.dtype == out.dtype else None
        return None

    return new.run(visit)


def _is_one(x: Tensor) -> bool:
    return x.host is not None and x.size == 1 and x.host.item() == 1


def fold_constants(graph: Graph) -> Graph:
    """Computes, once, the small tensors that depend on no input and no variable."""
    new = Rewriter(graph)

    def visit(node: Node) -> Any:
        constant = all(new(x).trace is None for x in node.reads) and all(x.size <= SMALL for x in node.results)
        if not constant or node.op.contract.pauses:
            return None
        with scoped(trace=None, tapes=()), device(graph.context.name):
            new.copy(node)
        return HANDLED

    return new.run(visit)


def merge_common(graph: Graph) -> Graph:
    new = Rewriter(graph)
    seen: dict[tuple[object, ...], Node] = {}

    def identity(x: Tensor | None) -> Hashable:
        return (x.shape, x.dtype, x.host.tobytes()) if x is not None and x.host is not None else id(x)

    def visit(node: Node) -> Any:
        inputs = tuple(map(identity, new.inputs(node)))
        key = node.op, node.replaced_class, node.training, inputs, tuple(node.settings.items())
        if key in seen and not (node.op.contract.pauses and node.op.has_effect(node)):
            new.renamed.update(zip(node.results, seen[key].results, strict=True))
        else:
            seen[key] = new.copy(node)
        return HANDLED

    return new.run(visit)
