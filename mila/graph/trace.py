"""Recording a function's ops as a `Graph`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from mila import tree
from mila.backend.core import DeviceContext, Spec
from mila.graph import primitives
from mila.graph.scope import eagerly, scope, scoped
from mila.graph.tensor import Node, Tensor

if TYPE_CHECKING:
    from mila.graph.text import Lookup
    from mila.graph.variable import Variable

T = TypeVar("T")


class UnrollingNeeded(ValueError):
    """The function of a loop or a branch did what its body cannot, and that showed too late to unroll it alone."""


class Trace:
    """Inside `with trace.active()`, ops add nodes here and variables keep their stored values."""

    is_taped = False
    """It is the inside of a loop or a branch that a tape records."""

    def __init__(self, outer: Trace | None = None, *, unrolls: bool = False) -> None:
        self.lineage: tuple[Trace, ...] = () if outer is None else (*outer.lineage, outer)
        """The traces around it, whose tensors it may read."""
        self.unrolls = unrolls
        """Its loops and branches are written out, and become no nodes."""
        self.nodes: list[Node] = []
        self.inputs: list[Tensor] = []
        self.lookups: list[Lookup] = []
        """How the host makes the last of those inputs from text."""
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

    def require_visible(self, tensors: Iterable[Tensor | None]) -> None:
        for x in tensors:
            if x is not None and x.trace is not None and x.trace is not self and x.trace not in self.lineage:
                raise x.trace.ended()

    def ended(self) -> ValueError:
        """The error for a use of one of its tensors elsewhere."""
        return (UnrollingNeeded if self.lineage else ValueError)(
            f"{scope.owner or 'An op'} got a tensor from a traced function that has ended. Return such a tensor "
            "from that function, or keep its value in a `Variable`, rather than in an attribute or a list."
        )

    def initial(self, variable: Variable) -> Tensor:
        """The variable as it is when the program starts."""
        if variable not in self.stored:
            self.stored[variable] = self.stand_in(variable.spec)
            self.stored[variable].variable = variable
        return self.stored[variable]

    def read(self, variable: Variable) -> Tensor:
        return self.writes[variable] if variable in self.writes else self.initial(variable)

    def write(self, variable: Variable, value: Tensor) -> None:
        is_its_own = value.node is not None and value.node.op.makes_versions
        self.writes[variable] = value if is_its_own else primitives.stop_gradient(value)
        self.writes[variable].variable = variable

    def evaluate(self, tensor: Tensor) -> Tensor | None:
        """Computes it now if it is made of constants alone, as a shape that was put together with ops is."""
        wanted, pending = set(), [tensor]
        while pending:
            x = pending.pop()
            if x.trace is not None and x.node not in wanted:
                if x.node is None or x.variable is not None or x.node.op.has_effect(x.node):
                    return None
                wanted.add(x.node)
                pending += x.node.reads
        values: dict[Tensor | None, Tensor] = {}
        with eagerly():
            for node in (node for trace in (*self.lineage, self) for node in trace.nodes if node in wanted):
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


def traced(function: Callable[[Trace], T], unrolls: bool = False) -> tuple[Trace, T]:
    """Calls the function in a new trace. If its loops turn out to need it, it does so again with all unrolled."""

    def attempt(trace: Trace) -> tuple[Trace, T]:
        with trace.active():
            result = function(trace)
        trace.require_visible(x for x in tree.flatten(result) if isinstance(x, Tensor))
        return trace, result

    try:
        return attempt(Trace(unrolls=unrolls))
    except UnrollingNeeded:
        return attempt(Trace(unrolls=True))


def needed(nodes: Sequence[Node], results: Iterable[Tensor | None]) -> tuple[list[Node], set[Any]]:
    """The nodes that must run to give these results, and all the tensors that those and the results are."""
    live, kept = set(results), []
    for node in reversed(nodes):
        if not live.isdisjoint(node.results) or node.op.is_indispensable(node):
            live.update(node.reads)
            kept.append(node)
    return kept[::-1], live


@dataclass(frozen=True)
class Graph:
    """Nodes in an order that can run, what they give, and the last version of each variable that they change."""

    trace: Trace
    context: DeviceContext
    nodes: tuple[Node, ...]
    outputs: tuple[Tensor, ...]
    writes: dict[Variable, Tensor]
    learned: frozenset[Tensor] = frozenset()
    """In a body, the inputs whose gradients may be wanted outside."""
    meeting: str = ""
    """If it needs the other ranks' shards, the words with which all ranks meet before each run."""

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
