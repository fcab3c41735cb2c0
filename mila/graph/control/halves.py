"""`Halves`: a body's forward work and its backward work, and what the one keeps for the other."""

from collections.abc import Collection, Sequence
from typing import Any

from mila.backend.core import DeviceContext
from mila.graph import autodiff, primitives
from mila.graph.control.body import Body, Values, is_light, looked_up, replay
from mila.graph.scope import Tape, is_recorded, scoped
from mila.graph.tensor import Node, Tensor
from mila.graph.trace import Trace, needed


class Halves:
    """Call `differentiate`, `settle`, and then `pull_back` wherever the backward work belongs."""

    def __init__(self, body: Body, known: Values, shielded: dict[Node, list[Tensor]]) -> None:
        """`known` has inputs that are constants. A node passes no gradient to those that `shielded` has for it."""
        self._trace, self._tape = Trace(), Tape()
        self._trace.is_taped = is_recorded()
        self.inputs = tuple(self._trace.input(x.spec) for x in body.inputs)
        self._values = dict(zip(body.inputs, self.inputs, strict=True)) | known
        with self._trace.active():
            for node in body.nodes:
                given = {x: self._values.get(x, x) for x in node.reads}
                given |= {x: primitives.reshape(given[x], shape=x.shape) for x in shielded.get(node, ())}
                with scoped(tapes=(self._tape,)):
                    replay([node], given)
                self._values |= {x: given[x] for x in node.results}
        self._forward = tuple(self._trace.nodes)
        self.outputs = self.of(body.outputs)
        for node in self._forward:
            node.tapes = ()

    def of(self, tensors: Sequence[Any]) -> list[Any]:
        """What stands here for tensors of the body."""
        return looked_up(self._values, tensors)

    def differentiate(self, seeded: Sequence[int], sources: Sequence[Tensor], context: DeviceContext) -> list[Any]:
        """The sources' gradients, from stand-ins for those of the outputs with these numbers."""
        targets = [self.outputs[index] for index in seeded]
        self._seeds = [self._trace.stand_in(y.spec) for y in targets]
        with self._trace.capture() as self._backward:
            return list(autodiff.differentiate(self._tape.nodes, targets, self._seeds, sources, context))

    def settle(self, results: Sequence[Any], at_hand: Collection[Tensor], lasting: Collection[Tensor]) -> list[Tensor]:
        """The tensors that the forward half must keep, if the backward half gives `results` and has `at_hand`.

        It computes again what is light work from those, and what follows from the `lasting` ones alone.
        """
        self._backward, read = needed(self._backward, results)
        scalars = (x for x in self.inputs if x.size == 1)
        free, lasting, again = {*at_hand, *scalars, *read.intersection(self.inputs)}, set(lasting), []
        for node in self._forward:
            reads = {x for x in node.reads if x.trace is not None}
            is_lasting = reads <= lasting and not node.op.contract.pauses
            is_cheap = is_light(node) and node.op is not primitives.reduce and reads <= free
            if (is_lasting or is_cheap) and not node.op.has_effect(node):
                again.append(node)
                free.update(node.results)
                lasting.update(node.results if is_lasting else ())
            else:
                free.update(read.intersection(node.results))
        again, read = needed(again, read)
        self._backward = again + self._backward
        made = {*at_hand, *(x for node in again for x in node.results)}
        candidates = (*self.inputs, *(x for node in self._forward for x in node.results))
        return [x for x in candidates if x in read and x not in made]

    def forward(self, outputs: Sequence[Tensor | None]) -> Body:
        return Body(self._trace, self.inputs, self._forward, tuple(outputs))

    def pull_back(self, values: Values, seeds: Sequence[Tensor], results: Sequence[Any]) -> list[Any]:
        """Emits the backward half. `values` has what is at hand and what was kept."""
        values = values | dict(zip(self._seeds, seeds, strict=True))
        replay(self._backward, values)
        return looked_up(values, results)
