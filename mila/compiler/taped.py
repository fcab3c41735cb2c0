"""A traced function as one eager op on a tape, whose gradient is one more."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mila import dtypes
from mila.backend.contracts import control as contracts
from mila.compiler import passes
from mila.compiler.passes.control.bodies import through, with_own_outputs
from mila.graph import Graph, Node, Op, Tensor, Trace, autodiff
from mila.graph.control import Body, replay
from mila.graph.control.body import looked_up
from mila.graph.op import Gradients
from mila.graph.scope import Tape, is_recorded, scoped
from mila.graph.trace import needed


class _Subroutine(Op):
    def signature(self, node: Node) -> object:
        return node.settings["body"], self.contract.checks and node.owner


_checked, _unchecked = _Subroutine(contracts.subroutine), _Subroutine(replace(contracts.subroutine, checks=False))


class Taped:
    """Its inputs are the graph's, and then the values of the variables. The last results are their new ones."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._written = graph, list(graph.writes)
        self._variables = list(graph.trace.stored)
        inputs = *graph.trace.inputs, *graph.trace.stored.values()
        self._whole = Body(graph.trace, inputs, tuple(needed(graph.nodes, graph.results)[0]), tuple(graph.results))
        self._require_connected()

        self._trace, self._tape = Trace(), Tape()
        with self._trace.active(), scoped(tapes=(self._tape,)):
            self._inputs = [self._trace.input(x.spec) for x in inputs]
            self._results = self._whole(*self._inputs)
        everything = tuple(dtypes.is_float(y.dtype) for y in self._results), (True,) * len(inputs)
        _, nodes, gradients = self._differentiated(*everything)
        read = needed(nodes, gradients)[1] - set(self._results)
        self._kept = [x for node in self._tape.nodes for x in node.results if x in read]
        self._forward = self._lowered(self._inputs, self._tape.nodes, [*self._results, *self._kept])
        self._backwards: dict[object, tuple[Body, list[bool]]] = {}

    def _require_connected(self) -> None:
        """To a tape, each output of an op depends on each of its inputs."""
        learned = (x for x in self._whole.inputs if x.variable is None or x.variable.trainable)
        sources = {x for x in learned if dtypes.is_float(x.dtype)}
        if not all(sources <= autodiff.feeding(self._whole.nodes, [y]).keys() for y in self._graph.outputs):
            raise ValueError("Some output has no gradient for some input.")

    def __call__(self, inputs: Sequence[Any]) -> list[Tensor]:
        tensors = [x if isinstance(x, Tensor) else Tensor.of(x) for x in inputs]
        outputs = _run(self._forward, (*tensors, *[variable.read() for variable in self._variables]), self)
        count = len(self._graph.outputs)
        for variable, value in zip(self._written, outputs[count:], strict=False):
            variable.commit(value)
        return list(outputs[:count])

    def pull_back(self, node: Node, arriving: list[Any], wanted: list[bool]) -> Gradients:
        arriving = arriving[: len(self._results)]
        if is_recorded():
            return autodiff.through(self._whole, node.inputs, arriving, wanted, None)
        pattern = tuple([dy is not None for dy in arriving]), tuple(wanted)
        if pattern not in self._backwards:
            seeds, nodes, gradients = self._differentiated(*pattern)
            present = [dx for dx in gradients if dx is not None]
            body = self._lowered([*seeds, *self._inputs, *self._results, *self._kept], nodes, present)
            self._backwards[pattern] = body, [dx is not None for dx in gradients]
        body, are_given = self._backwards[pattern]
        found = iter(_run(body, (*[dy for dy in arriving if dy is not None], *node.inputs, *node.outputs), None))
        return [next(found) if is_given else None for is_given in are_given]

    def _differentiated(
        self, seeded: Sequence[bool], wanted: Sequence[bool]
    ) -> tuple[list[Tensor], list[Node], list[Any]]:
        """The stand-ins for the seeds, the nodes, and a gradient or None for each input."""
        targets = [y for y, has_seed in zip(self._results, seeded, strict=True) if has_seed]
        seeds = [self._trace.stand_in(y.spec) for y in targets]
        sources = [x for x, want in zip(self._inputs, wanted, strict=True) if want]
        with self._trace.capture() as nodes:
            found = autodiff.differentiate(self._tape.nodes, targets, seeds, sources, self._graph.context)
        return seeds, nodes, list(map(dict(zip(sources, found, strict=True)).get, self._inputs))

    def _lowered(self, inputs: Sequence[Tensor], nodes: Sequence[Node], outputs: Sequence[Tensor]) -> Body:
        trace = Trace()
        with trace.active():
            values = dict(zip(inputs, [trace.input(x.spec) for x in inputs], strict=True))
            replay(needed(nodes, outputs)[0], values)
        body = Body(trace, tuple(trace.inputs), tuple(trace.nodes), tuple(looked_up(values, outputs)))
        for node in body.nodes:
            node.binding = None  # Or the operation that is kept for this body would keep the layers alive.
        return with_own_outputs(through(passes.lower, self._graph, body), carries=0)


def _run(body: Body, inputs: tuple[Tensor, ...], taped: Taped | None) -> tuple[Tensor, ...]:
    op = _checked if body.can_fault else _unchecked
    node = Node(op, inputs, {"body": body}, tuple([Tensor(y.spec) for y in body.outputs]))
    op.emit(node).settings = {"taped": taped}  # Only the tape is to hold it, and not the cache of operations.
    return node.outputs


def _pull_back(node: Node, arriving: list[Any], wanted: list[bool], _: object) -> Gradients:
    taped: Taped = node.settings["taped"]
    return taped.pull_back(node, arriving, wanted)


_checked.pull_back = _unchecked.pull_back = _pull_back
