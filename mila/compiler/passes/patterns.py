"""Replaces small subgraphs with fused ops. The patterns themselves stand beside those ops, in `ops/`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import NDArray

from mila import dtypes
from mila.backend.policy import device
from mila.compiler.passes.rewriter import HANDLED, Rewriter
from mila.compiler.passes.simplify import drop_dead_code
from mila.graph import Graph, Node, Op, Tensor
from mila.graph.scope import scoped
from mila.graph.tape import request

Pattern = TypeVar("Pattern", bound=Callable[..., Any])

_patterns: defaultdict[Op, list[Callable[..., Any]]] = defaultdict(list)
_MOST_STEPS, _MOST_ELEMENTS = 16, 1 << 24
"""Of a constant that is computed for a pattern to look at."""


def pattern(root: Op) -> Callable[[Pattern], Pattern]:
    """Declares `(match, *inputs, **settings)`, which gives new outputs for a node of `root`, or None."""

    def declare(function: Pattern) -> Pattern:
        _patterns[root].append(function)
        return function

    return declare


def sources_in(graph: Graph) -> set[Tensor]:
    """The tensors whose gradients may be asked for, and the targets of those."""
    return {x for node in graph.nodes if node.op is request for x in node.inputs} | graph.learned


class Match:
    """What a pattern may know about the graph around its root."""

    root: Node

    def __init__(self, graph: Graph) -> None:
        self.context = graph.context
        self.rewriter = Rewriter(graph)
        self.readers = graph.readers()
        self.sources = sources_in(graph)

    def producer(self, tensor: Tensor | None, op: Op, *, sole: bool = True) -> Node | None:
        """The node that gives `tensor`, if it is an `op` that may be absorbed.

        With `sole`, nothing else may read the tensor, since that would have it computed twice.
        """
        if tensor is None or (node := tensor.node) is None or node.op is not op or node.tapes != self.root.tapes:
            return None
        is_needed = tensor in self.sources or (sole and len(self.readers[tensor]) > 1)
        return None if is_needed or node.replaced_class else node

    def is_odd(self, length: int, like: Tensor) -> bool:
        """Whether rows of so many such elements would keep a product off the device's tensor cores."""
        return self.context.product_alignment > 1 and length * like.spec.itemsize % 16 != 0

    def is_learned(self, x: Tensor) -> bool:
        """Whether a gradient may be wanted for it."""
        pending, met = [x], {x}
        while pending:
            if (tensor := pending.pop()) in self.sources:
                return True
            reads = {read for read in tensor.node.reads if dtypes.is_float(read.dtype)} if tensor.node else set()
            pending += reads - met
            met |= reads
        return False

    def constant(self, x: Tensor) -> NDArray[Any] | None:
        """Its value, if it comes from constants alone and no gradient is wanted for any of them."""
        if not self._are_constant({x}, _MOST_STEPS):
            return None
        with scoped(trace=None, tapes=()), device(self.context.name):
            return _computed(x, {}).numpy()

    def _are_constant(self, tensors: set[Tensor], steps: int) -> bool:
        reads: set[Tensor] = set()
        for x in tensors:
            if x in self.sources or x.size > _MOST_ELEMENTS:
                return False
            if x.trace is not None:
                if x.node is None or x.node.op.contract.pauses or not steps:
                    return False
                reads.update(x.node.reads)
        return not reads or self._are_constant(reads, steps - 1)

    def follow(self, node: Node) -> None:
        """Gives the new results of a node the readers of its old ones."""
        for old in node.results:
            new = self.rewriter(old)
            if new is not old:
                self.readers[new] += self.readers[old]
                if old in self.sources:
                    self.sources.add(new)


def _computed(x: Tensor, values: dict[Tensor, Tensor]) -> Tensor:
    if x.trace is None or x.node is None:
        return x
    if x not in values:
        node = x.node.op.emit(x.node.on(None if read is None else _computed(read, values) for read in x.node.inputs))
        values.update(zip(x.node.results, node.results, strict=True))
    return values[x]


def _match_once(graph: Graph) -> Graph | None:
    match, changed = Match(graph), False
    new = match.rewriter

    def visit(node: Node) -> Any:
        nonlocal changed
        match.root = node
        for function in _patterns.get(node.op, ()):
            outputs = None if node.replaced_class else function(match, *new.inputs(node), **node.settings)
            if outputs is not None:
                if outputs is not HANDLED:
                    new.substitute(node, outputs)
                match.follow(node)
                changed = True
                return HANDLED
        return None

    result = new.run(visit)
    return drop_dead_code(result) if changed else None


def fuse(graph: Graph) -> Graph:
    while any(node.op in _patterns for node in graph.nodes) and (rewritten := _match_once(graph)):
        graph = rewritten
    return graph
