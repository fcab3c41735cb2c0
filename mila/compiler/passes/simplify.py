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

_MAY_CHANGE_NOTHING = {
    *(primitives.stop_gradient, primitives.gate, primitives.reshape, primitives.window),
    *(elementwise.multiply, elementwise.cast),
}


def drop_dead_code(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(needed(graph.nodes, graph.results)[0]))


def drop_identities(graph: Graph) -> Graph:
    """Drops ops that change nothing, and reads a variable's 16-bit copy instead of casting it."""
    new = Rewriter(graph)

    def visit(node: Node) -> Any:
        if node.op not in _MAY_CHANGE_NOTHING:
            return None
        inputs, out = new.inputs(node), node.outputs[0]
        if node.op in (primitives.stop_gradient, primitives.gate):
            return inputs[0]
        if node.op is primitives.reshape:
            (x,) = inputs
            first = x.node.inputs[0] if x.node and x.node.op is node.op else x
            return None if first is x and x.shape != out.shape else primitives.as_shape(first, out.shape)
        if node.op is primitives.window and not any(node.settings["starts"]) and set(node.settings["steps"]) == {1}:
            return primitives.leading(inputs[0], shape=out.shape) if out.shape[1:] == inputs[0].shape[1:] else None
        if node.op is elementwise.multiply:
            return next((a for a, b in (inputs, inputs[::-1]) if a.shape == out.shape and _is_one(b)), None)
        is_as_stored = inputs[0].node is None and inputs[0].trace is not None
        if node.op is elementwise.cast and is_as_stored and inputs[0].variable is not None:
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
        for x in node.inputs:
            if x is not None and new(x).trace is not None:
                return None
        if node.op.contract.pauses or any(x.size > SMALL for x in node.results):
            return None
        with scoped(trace=None, tapes=()), device(graph.context.name):
            new.renamed.update(zip(node.results, node.op.emit(node.on(new.inputs(node))).results, strict=True))
        return HANDLED

    return new.run(visit)


def merge_common(graph: Graph) -> Graph:
    new = Rewriter(graph)
    seen: dict[tuple[object, ...], Node] = {}

    def visit(node: Node) -> Any:
        inputs = [id(x) if x is None or x.host is None else _contents(x) for x in new.inputs(node)]
        key = node.op, node.binding and node.replaced_class, node.training, *inputs, *node.settings.items()
        twin = seen.setdefault(key, node)
        if twin is node or (node.op.contract.pauses and node.op.has_effect(node)):
            return None
        new.renamed.update(zip(node.results, twin.results, strict=True))
        return HANDLED

    return new.run(visit)


def _contents(constant: Tensor) -> Hashable:
    return constant.shape, constant.dtype, constant.numpy().tobytes()
