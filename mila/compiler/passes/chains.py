"""Joins elementwise nodes of one shape into chains that read and write memory once.

Each elementwise node waits in a group until something outside the group needs it. Groups join when one reads another.
Small tensors of one shape share a group, related or not, since launching costs them more than computing.
"""

from typing import Any

from mila import dtypes
from mila.backend.contracts import fused
from mila.backend.contracts.primitives import Link
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.graph import Graph, Node, Op, Tensor, elementwise
from mila.graph.elementwise import Elementwise
from mila.graph.scope import scoped

LONGEST = 64
_SMALL = 1024
_residual = Op(fused.residual)


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.new, self.readers = Rewriter(graph), graph.readers()
        self.waiting: dict[Tensor, list[Node]] = {}
        self.small: dict[tuple[int, ...], Tensor] = {}
        """For each shape, the tensor that came last."""

    def visit(self, node: Node) -> Any:
        if not isinstance(node.op, Elementwise):
            self.emit_groups(node.reads)
            return None
        (out,) = node.outputs
        self.emit_groups([x for x in node.reads if x.shape != out.shape])
        related = [self.waiting[x] for x in (*node.reads, self.small.get(out.shape, out)) if x in self.waiting]
        groups = list({id(group): group for group in related}.values())
        if sum(map(len, groups)) >= LONGEST:
            self.emit_groups([group[0].outputs[0] for group in groups])
            groups = []
        joined = [*(member for group in groups for member in group), node]
        self.waiting.update((member.outputs[0], joined) for member in joined)
        if out.size <= _SMALL:
            self.small[out.shape] = out
        return HANDLED

    def emit_groups(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if group := self.waiting.get(tensor):
                for member in group:
                    del self.waiting[member.outputs[0]]
                with scoped(owner=group[-1].owner):
                    self.emit(group)

    def emit(self, group: list[Node]) -> None:
        members, values = set(group), [node.outputs[0] for node in group]
        inside = set(values)
        inputs = list(dict.fromkeys(x for node in group for x in node.inputs if x not in inside))
        if len(group) == 1 and group[0].op is elementwise.add and _is_residual(inputs):
            self.new.substitute(group[0], _residual(*map(self.new, inputs)))
            return
        number = {x: index for index, x in enumerate([*inputs, *values])}
        steps = tuple(
            Link(node.op.function, tuple(number[x] for x in node.inputs), node.outputs[0].dtype)  # type: ignore[attr-defined]
            for node in group
        )
        results = tuple(index for index, x in enumerate(values) if not members.issuperset(self.readers[x]))
        if results:
            outputs = elementwise.chain(*map(self.new, inputs), shape=values[0].shape, steps=steps, results=results)
            self.new.renamed.update(zip((values[index] for index in results), outputs, strict=True))


def _is_residual(inputs: list[Tensor]) -> bool:
    dense = len(inputs) == 2 and inputs[0].shape == inputs[1].shape and inputs[0].size > 1
    return dense and dtypes.accumulator(inputs[0].dtype) == "float32"


def fuse(graph: Graph) -> Graph:
    fuser = _Fuser(graph)
    return fuser.new.run(fuser.visit, finish=lambda: fuser.emit_groups(list(fuser.waiting)))
