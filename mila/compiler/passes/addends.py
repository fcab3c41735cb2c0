"""Lets an operation add to an earlier tensor as it writes, so that residuals and shared gradients need no pass."""

from typing import Any

from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.graph import Graph, Node, Tensor, elementwise


def fold_additions(graph: Graph) -> Graph:
    new, readers = Rewriter(graph), graph.readers()
    folded: set[Node] = set()

    def addition(node: Node, index: int) -> tuple[Node, Tensor] | None:
        """The sum that alone reads this output, and its other operand, if that is ready by now."""
        out = node.outputs[index]
        if out is None or len(readers[out]) != 1:
            return None
        (reader,) = readers[out]
        if reader is None or reader.op is not elementwise.add or reader in folded:
            return None
        if not node.op.accumulates(node, index, graph.context):
            return None
        first, second = reader.inputs
        other = second if first is out else first
        return (reader, other) if other.shape == out.shape and new.has(other) else None

    def visit(node: Node) -> Any:
        if node not in folded:
            sums = [addition(node, index) for index in range(len(node.outputs))]
            if any(sums):
                node.addends = tuple(found and found[1] for found in sums)
            for found, out in zip(sums, new.keep(node).outputs, strict=True):
                if found:
                    folded.add(found[0])
                    new.substitute(found[0], out)
        return HANDLED

    return new.run(visit)
