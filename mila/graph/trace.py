"""Recording a function's ops as a `Graph`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mila.backend.core import DeviceContext, Spec
from mila.graph import primitives
from mila.graph.scope import eagerly, scoped
from mila.graph.tensor import Node, Tensor

if TYPE_CHECKING:
    from mila.graph.variable import Variable


class Trace:
    """Inside `with trace.active()`, ops add nodes here and variables keep their stored values."""

    def __init__(self, for_shapes: bool = False) -> None:
        self.for_shapes = for_shapes
        """It will never run, so a loop may leave out the turns that are like the others."""
        self.nodes: list[Node] = []
        self.inputs: list[Tensor] = []
        self.stored: dict[Variable, Tensor] = {}
        self.writes: dict[Variable, Tensor] = {}

    def active(self) -> scoped:
        return scoped(trace=self, tapes=(), condition=None)

    def stand_in(self, spec: Spec) -> Tensor:
        tensor = Tensor(spec)
        tensor.trace = self
        return tensor

    def input(self, spec: Spec) -> Tensor:
        self.inputs.append(self.stand_in(spec))
        return self.inputs[-1]

    def add(self, node: Node) -> None:
        for tensor in node.results:
            tensor.trace, tensor.node = self, node
        self.nodes.append(node)

    def initial(self, variable: Variable) -> Tensor:
        """The variable as it is when the program starts."""
        if variable not in self.stored:
            self.stored[variable] = self.stand_in(variable.spec)
            self.stored[variable].variable = variable
        return self.stored[variable]

    def read(self, variable: Variable) -> Tensor:
        return self.writes[variable] if variable in self.writes else self.initial(variable)

    def write(self, variable: Variable, value: Tensor) -> None:
        self.writes[variable] = primitives.stop_gradient(value)
        self.writes[variable].variable = variable

    def evaluate(self, tensor: Tensor) -> Tensor | None:
        """Computes it now if it is made of constants alone, as a shape that was put together with ops is."""
        needed, pending = set(), [tensor]
        while pending:
            x = pending.pop()
            if x.trace is not None and x.node not in needed:
                if x.node is None or x.variable is not None or x.node.op.has_effect(x.node):
                    return None
                needed.add(x.node)
                pending += x.node.reads
        values: dict[Tensor | None, Tensor] = {}
        with eagerly():
            for node in filter(needed.__contains__, self.nodes):
                again = node.op.emit(node.on(values.get(x, x) for x in node.inputs))
                values.update(zip(node.outputs, again.outputs, strict=True))
        return values.get(tensor)

    @contextmanager
    def capture(self) -> Iterator[list[Node]]:
        """Diverts the nodes made inside the block into a list of their own."""
        outer, self.nodes = self.nodes, []
        try:
            with self.active():
                yield self.nodes
        finally:
            self.nodes = outer


@dataclass(frozen=True)
class Graph:
    """Nodes in an order that can run, what they give, and the last version of each variable that they change."""

    trace: Trace
    context: DeviceContext
    nodes: tuple[Node, ...]
    outputs: tuple[Tensor, ...]
    writes: dict[Variable, Tensor]

    @property
    def results(self) -> list[Tensor]:
        return [*self.outputs, *self.writes.values()]

    def readers(self) -> defaultdict[Tensor, list[Node | None]]:
        """Each tensor's readers, once for each use. None stands for whoever takes the results."""
        readers: defaultdict[Tensor, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.reads:
                readers[tensor].append(node)
        for tensor in self.results:
            readers[tensor].append(None)
        return readers

    def __str__(self) -> str:
        numbers: dict[Tensor, int] = {}

        def name(tensor: Tensor | None) -> str:
            if tensor is None:
                return "_"
            if tensor.variable is not None and tensor.node is None:
                return tensor.variable.path
            return f"%{numbers.setdefault(tensor, len(numbers))}"

        return "\n".join(
            f"{', '.join(f'{name(x)}: {x.spec}' for x in node.results)} = {node.op.label(node)}"
            f"({', '.join(map(name, node.inputs + node.addends))})"
            for node in self.nodes
        )
