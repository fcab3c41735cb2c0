"""Traces the insides of loops and branches, and closes them into nodes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mila import dtypes
from mila.backend.core import Spec
from mila.graph import elementwise, rounding, sharing
from mila.graph.control import nodes
from mila.graph.control.body import Body, looked_up, replay
from mila.graph.scope import is_recorded, scope, scoped
from mila.graph.tensor import Tensor
from mila.graph.trace import Trace, needed
from mila.graph.variable import Variable


class Inside(Trace):
    """A trace within the open one. It may read that one's tensors, and has its own versions of the variables."""

    def __init__(self) -> None:
        assert scope.trace is not None
        super().__init__(scope.trace)
        self.is_taped = is_recorded()

    def active(self) -> scoped:
        return scoped(trace=self, tapes=(), changed={})

    def is_outside(self, x: Tensor | None) -> bool:
        """Whether a body must take this as an input. A constant stays, unless its gradient may be wanted."""
        if x is None or x.trace is None:
            return x is not None and self.is_taped and dtypes.is_float(x.dtype)
        return x.trace is not self or self.stored.get(x.variable) is x  # type: ignore[arg-type]

    def captured(self, outputs: Sequence[Tensor | None]) -> dict[Tensor, Tensor]:
        """Drops the work that is not needed. For each tensor from outside that the rest reads, what it is there."""
        self.require_visible(outputs)
        self.nodes, _ = needed(self.nodes, outputs)
        found = filter(self.is_outside, (*(x for node in self.nodes for x in node.reads), *outputs))
        return {x: x.variable.read() if x.trace is self else x for x in found}  # type: ignore[union-attr, misc]

    def closed(self, slots: dict[Tensor, int], specs: Sequence[Spec], outputs: Sequence[Tensor | None]) -> Body:
        """`slots` says which of the body's inputs each of its stand-ins and captured tensors becomes."""
        trace = Trace()
        with trace.active():
            inputs = tuple(map(trace.input, specs))
            values = {x: inputs[slot] for x, slot in slots.items()}
            replay(self.nodes, values)
        return Body(trace, inputs, tuple(trace.nodes), tuple(looked_up(values, outputs)))


class Loop:
    """Make one for the first values of the carries, trace a turn `inside` it, and end with `scan` or `repeat`.

    The variables that the turn writes become further carries.
    """

    def __init__(self, first: Sequence[Tensor]) -> None:
        self._outside = partial(scoped, trace=scope.trace, tapes=scope.tapes)
        self.trace, self._first = Inside(), list(first)
        self.carries = [self.trace.stand_in(x.spec) for x in first]
        self._slices: dict[Tensor, Tensor] = {}

    def inside(self) -> scoped:
        return self.trace.active()

    def slice_of(self, sequence: Tensor) -> Tensor:
        """What a turn has of a tensor from outside, whose first axis has the loop's length."""
        if sequence not in self._slices:
            self._slices[sequence] = part = self.trace.stand_in(Spec(sequence.shape[1:], sequence.dtype))
            if sequence.unrounded:
                part.unrounded = partial(self._exact_slice_of, sequence)
        return self._slices[sequence]

    def _exact_slice_of(self, sequence: Tensor) -> Tensor:
        with self._outside():
            return self.slice_of(rounding.exact(sequence))

    def scan(
        self, carries: Sequence[Tensor], slices: Sequence[Tensor], length: int, reverse: bool, vectorized: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Takes the carries that a turn leaves and its slices of the stacks. Gives the last carries and the stacks."""
        stacks = {part: sequence for sequence, part in self._slices.items()}
        for y in slices:
            if y.trace is not self.trace:
                self.trace.require_visible([y])
                stacks[y] = elementwise.broadcast(y, shape=(length, *y.shape))
        computed = list(dict.fromkeys(y for y in slices if y not in stacks))
        inputs, settings = self._closed(carries, computed)
        if not settings["body"].outputs and not settings["body"].nodes:
            return [], looked_up(stacks, slices)
        outputs = nodes.scan(*inputs, **settings, length=length, reverse=reverse, vectorized=vectorized)
        stacks.update(zip(computed, outputs[settings["carries"] :], strict=True))
        return self._last(outputs), looked_up(stacks, slices)

    def repeat(self, carries: Sequence[Tensor], limit: int | None) -> list[Tensor]:
        inputs, settings = self._closed(carries, [])
        return self._last(nodes.repeat(*inputs, body=settings["body"], carries=settings["carries"], limit=limit))

    def _closed(self, carries: Sequence[Tensor], slices: Sequence[Tensor]) -> tuple[list[Tensor], dict[str, Any]]:
        trace, written = self.trace, self.trace.writes
        first = dict(zip(self.carries, self._first, strict=True)) | {trace.initial(v): v.read() for v in written}
        outputs = *carries, *written.values(), *slices
        constants = {x: outer for x, outer in trace.captured(outputs).items() if x not in first}
        used = {*outputs, *(x for node in trace.nodes for x in node.reads)}
        sequences = {part: sequence for sequence, part in self._slices.items() if part in used}
        taken = first | sequences | constants
        body = trace.closed({x: slot for slot, x in enumerate(taken)}, [x.spec for x in taken], outputs)
        return list(taken.values()), {"body": body, "carries": len(first), "sequences": len(sequences)}

    def _last(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        _commit(list(self.trace.writes), outputs[len(self.carries) :])
        return list(outputs[: len(self.carries)])


class Branches:
    """Trace each branch in its own of `traces`, and then `close` them."""

    def __init__(self, traces: Sequence[Inside]) -> None:
        self.traces = traces
        self._written: list[Variable] = []

    def close(self, results: Sequence[Sequence[Tensor | None]]) -> tuple[tuple[Body, ...], list[Tensor]]:
        """The bodies, which also give the variables that any of them writes, and their operands."""
        self._written = list(dict.fromkeys(variable for trace in self.traces for variable in trace.writes))
        outputs = [[*own, *map(trace.read, self._written)] for trace, own in zip(self.traces, results, strict=True)]
        captures = [trace.captured(own) for trace, own in zip(self.traces, outputs, strict=True)]
        operands = {x: slot for slot, x in enumerate(dict.fromkeys(x for each in captures for x in each.values()))}
        specs = [x.spec for x in operands]
        bodies = (
            trace.closed({x: operands[outer] for x, outer in captured.items()}, specs, own)
            for trace, captured, own in zip(self.traces, captures, outputs, strict=True)
        )
        return tuple(bodies), list(operands)

    def results(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Gives the variables their part of the outputs of the bodies that ran, and returns the rest."""
        count = len(outputs) - len(self._written)
        _commit(self._written, outputs[count:])
        return list(outputs[:count])


def _commit(variables: Sequence[Variable], values: Sequence[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=False):
        sharing.note_change(variable)
        variable.commit(value)
