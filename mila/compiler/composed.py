"""Operations whose kernels are the regions of their op's own body and gradient, so that no device needs its own."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from mila.backend.core import Buffer, DeviceContext, Ints, Operation, Spec, register
from mila.compiler import passes
from mila.compiler.passes.fusion import form_regions
from mila.graph import Graph, Node, Op, Tensor, Trace, autodiff, elementwise
from mila.graph.control.body import Values, looked_up, replay
from mila.graph.op import Single, View, base_of
from mila.graph.scope import Tape, scoped


class _Kernels(NamedTuple):
    """A graph, and its tensors that stand for the caller's buffers."""

    graph: Graph
    sources: Sequence[Tensor | None]

    def enqueue(self, targets: Sequence[Buffer], sources: Sequence[Buffer | None]) -> None:
        context = self.graph.context
        held: dict[Tensor | None, Any] = dict(zip(self.sources, sources, strict=True))
        held |= zip(self.graph.outputs, targets, strict=True)
        for node in self.graph.nodes:
            held |= {x: x.buffer_on(context) for x in node.reads if x not in held}
            if isinstance(node.op, View):
                held[node.outputs[0]] = held[node.inputs[0]].view(node.outputs[0].spec)
            else:
                held |= {x: context.allocate(x.spec) for x in node.results if x not in held}
                node.op.enqueue(node, node.op.build(node, context), held.get)


class _Body:
    """An op's body and its gradient, traced for some inputs. What the second reads of the first is saved."""

    def __init__(self, op: Op, context: DeviceContext, kinds: Sequence[tuple[Ints, str] | None], settings: Any) -> None:
        self._op, self._context, self._trace, tape = op, context, Trace(), Tape()
        self._inputs = [None if kind is None else self._trace.stand_in(Spec(*kind)) for kind in kinds]
        with self._trace.capture() as self._forward, scoped(tapes=(tape,), autocast=None):
            (self._out,) = op.expand(self._inputs, dict(settings))
        self._dout = self._trace.stand_in(self._out.spec)
        sources = [self._inputs[slot] for slot in op.contract.gradient_slots]
        with self._trace.capture() as self._backward:
            present = [x for x in sources if x is not None]
            found = iter(autodiff.differentiate(tape.nodes, [self._out], [self._dout], present))
        for node in self._forward:
            node.tapes = ()
        self._gradients = [None if x is None else next(found) for x in sources]
        given = set(self._inputs)
        read = (x for node in self._backward for x in node.reads if x.node in self._forward and x is not self._out)
        self.saved = list(dict.fromkeys(x for x in read if base_of(x) not in given))
        self._views = [node for node in self._forward if base_of(node.outputs[0]) in given]
        self._variants: dict[object, _Kernels] = {}

    def forward(self, saves: bool) -> _Kernels:
        if saves not in self._variants:
            graph = self._copied(self._forward, [self._out, *self.saved] if saves else [self._out], {})
            self._variants[saves] = _Kernels(self._compiled(graph, [None] * len(graph.outputs)), self._inputs)
        return self._variants[saves]

    def backward(self, adds: tuple[bool | None, ...]) -> _Kernels:
        """For each gradient, whether it has an addend, or None if it is not wanted."""
        if adds not in self._variants:
            contract = self._op.contract
            wanted = [
                (x, has) for x, has in zip(self._gradients, adds, strict=True) if x is not None and has is not None
            ]
            addends = [self._trace.stand_in(x.spec) if has else None for x, has in wanted]
            cut = {x: self._trace.stand_in(x.spec) for x in (self._out, *self.saved)}
            named = dict(zip(contract.inputs, self._inputs, strict=True)) | {"out": self._out}
            reads = [named[name] for name in (*contract.backward_reads, *contract.parameters)]
            sources = [self._dout, *looked_up(cut, (*reads, *self.saved)), *addends]
            graph = self._copied((*self._views, *self._backward), [x for x, _ in wanted], cut)
            self._variants[adds] = _Kernels(self._compiled(graph, addends), sources)
        return self._variants[adds]

    def _copied(self, nodes: Sequence[Node], outputs: Sequence[Tensor], values: Values) -> Graph:
        """Passes use their graph up."""
        with self._trace.capture() as copies:
            replay((node for node in nodes if node.outputs[0] not in values), values)
        return Graph(self._trace, self._context, tuple(copies), tuple(looked_up(values, outputs)), {})

    def _compiled(self, graph: Graph, addends: Sequence[Tensor | None]) -> Graph:
        """Each output comes from a node of its own, and so can go to any buffer."""
        graph = passes.optimize(graph, until="regions")
        with self._trace.capture() as endings:
            pairs = zip(graph.outputs, addends, strict=True)
            outputs = tuple(elementwise.cast(x, dtype=x.dtype) if more is None else x + more for x, more in pairs)
        return form_regions(replace(graph, nodes=(*graph.nodes, *endings), outputs=outputs))


_body = lru_cache(maxsize=256)(_Body)


class Composed(Operation[DeviceContext]):
    op: ClassVar[Op]

    def build(self, *inputs: Spec | None, **settings: Any) -> None:
        kinds = tuple(None if x is None else (x.shape, x.dtype) for x in inputs)
        self._body = _body(self.op, self.context, kinds, tuple(settings.items()))
        for x in self._body.saved:
            self.saved(x.shape, x.dtype)

    def forward(self, out: Buffer, *inputs: Buffer | None) -> None:
        self._body.forward(self.training).enqueue([out, *self.saved_state], [*inputs, *self.parameters])

    def backward(self, *buffers: Buffer | None) -> None:
        count = len(self.contract.differentiates)
        gradients = [*buffers[:count], *self.gradients]
        targets = list(filter(None, gradients))
        kernels = self._body.backward(tuple(None if x is None else x.addend is not None for x in gradients))
        kernels.enqueue(targets, [*buffers[count:], *self.parameters, *self.saved_state, *(x.addend for x in targets)])


def composed(op: Single) -> Single:
    """Registers such an operation for an op on every device. In a program, its body joins its neighbours instead."""
    op.dissolves = True
    for device in ("cpu", "cuda"):
        register(op.contract.type, device)(type(op.name.title().replace("_", ""), (Composed,), {"op": op}))
    return op
