"""From a partition to a graph with a node for each group."""

from dataclasses import replace
from typing import Any

from mila.backend.regions import Builder, Region
from mila.compiler.passes.fusion.group import Group
from mila.compiler.passes.fusion.partition import Partition
from mila.compiler.passes.fusion.work import Value, place
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.graph import Graph, Node, Tensor, primitives
from mila.graph.op import base_of
from mila.graph.regions import region


def emit(partition: Partition) -> Graph:
    ordered = {group.node: group for group in sorted(partition.groups, key=lambda group: group.position) if group.node}
    new = Rewriter(replace(partition.graph, nodes=tuple(ordered)))

    twins: dict[Region, Region] = {}
    """Alike layers share one, which a program that is kept then holds only once."""

    def restore_views(tensors: list[Tensor]) -> None:
        for x in tensors:
            if x not in new.renamed and x is not base_of(x):
                new.renamed[x] = primitives.leading(new(base_of(x)), shape=x.shape)

    def visit(node: Node) -> Any:
        if not ordered[node].is_region:
            restore_views(node.reads)
            return None
        outputs = partition.outputs_of(ordered[node])
        writer = _Writer(ordered[node])
        continued = tuple(writer.store(number, x) for number, x in enumerate(outputs))
        settings = {
            "region": twins.setdefault(code := writer.code.region(), code),
            "outputs": tuple(x.spec for x in outputs),
            "continued": continued,
        }
        new.renamed.update(zip(outputs, region(*map(new, writer.inputs), **settings), strict=True))
        return HANDLED

    return new.run(visit, finish=lambda: restore_views(partition.graph.results))


class _Writer:
    def __init__(self, group: Group) -> None:
        self.code, self.inputs = Builder(group.size), dict[Tensor, int]()
        self._group, self._numbers = group, dict[Value, int]()
        self._parts = {value.tensor: value for value, work in group.computed.items() if work.node.op is place}

    def store(self, output: int, x: Tensor) -> int | None:
        """Gives the input that holds the earlier parts of a concatenation, if there is one."""
        value = self._parts.get(x) or Value(x, self._group.gives[x])
        self.code.store(output, self._number(value), value.walk)
        whole = self._group.computed[value].continues
        if whole in self._parts:
            return self.store(output, whole)
        return None if whole is None else self._input(whole)

    def _input(self, x: Tensor) -> int:
        return self.inputs.setdefault(x, len(self.inputs))

    def _number(self, value: Value) -> int:
        if value not in self._numbers:
            self._numbers[value] = self._write(value)
        return self._numbers[value]

    def _write(self, value: Value) -> int:
        (x, walk), work = value, self._group.computed.get(value)
        if work is None:
            is_constant = x.host is not None and x.size == 1
            return self.code.constant(x.host, x.dtype) if is_constant else self.code.load(self._input(x), x.dtype, walk)
        operands = [self._number(operand) for operand in work.operands]
        if work.span:
            return self.code.reduce(work.function, x.dtype, work.span, *operands)
        return self.code.index(walk) if work.function == "index" else self.code.apply(work.function, x.dtype, *operands)
