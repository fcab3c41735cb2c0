"""The operations of loops and branches, for every device. Each records its body once, and has Python replay that."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

from mila.backend.core import ALIGNMENT, Buffer, DeviceContext, Operation, SliceCopy, Spec, register, round_up
from mila.backend.portable.regions import enqueue_function
from mila.compiler.plan import Home
from mila.compiler.routine import Routine
from mila.graph import Graph, Tensor
from mila.graph.control import Body

_REPLAYS_AT_ONCE = 64
"""Ctrl-C, and in a `repeat` a fault, are noticed after so many."""


class _Call:
    """A body's routine, and the places for its inputs and outputs. A carry has one place for both."""

    def __init__(self, body: Body, carries: int, context: DeviceContext) -> None:
        def home(before: Tensor | None, after: Tensor | None) -> Home:
            like = after if before is None else before
            assert like is not None
            return Home(Buffer(like.shape, like.dtype, context), before, after)

        self._inputs = [home(x, body.outputs[slot] if slot < carries else None) for slot, x in enumerate(body.inputs)]
        self._outputs = [None if y is None else home(None, y) for y in body.outputs[carries:]]
        graph = Graph(body.trace, context, body.nodes, tuple(y for y in body.outputs if y is not None), {})
        self.routine = Routine(graph, [*self._inputs, *filter(None, self._outputs)])

    def enqueue(self, memory: Buffer, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        homes = [*self._outputs, *self._inputs]
        for home, buffer in zip(homes, (*outputs, *inputs), strict=True):
            if home:
                home.memory.place(buffer)
        self.routine.memory = memory
        self.routine.enqueue()
        self.routine.release()
        for home in filter(None, homes):
            home.memory.address, home.memory.owner = 0, None


class _Control(Operation[DeviceContext]):
    def _build_calls(self, bodies: Sequence[Body], carries: int = 0) -> None:
        self.carries, self.calls = carries, [_Call(body, carries, self.context) for body in bodies]
        self.memory = self.scratch((max(call.routine.plan.nbytes for call in self.calls),), "uint8")


class Subroutine(_Control):
    def build(self, *inputs: Spec, body: Body) -> None:
        self._build_calls([body])
        self.outputs = len(body.outputs)

    def forward(self, *buffers: Buffer) -> None:
        self.calls[0].enqueue(self.memory, buffers[: self.outputs], buffers[self.outputs :])


class Branch(_Control):
    def build(self, index: Spec, *operands: Spec, bodies: tuple[Body, ...]) -> None:
        self._build_calls(bodies)
        self.outputs = len(bodies[0].outputs)

    def forward(self, *buffers: Buffer) -> None:
        context, outputs, (index, *operands) = self.context, buffers[: self.outputs], buffers[self.outputs :]
        recordings = [context.record(partial(call.enqueue, self.memory, outputs, operands)) for call in self.calls]
        context.call_python(lambda: recordings[int(context.read(index))].replay())


class Repeat(_Control):
    def build(self, *inputs: Spec, body: Body, carries: int, limit: int | None) -> None:
        self._build_calls([body], carries)

    def forward(self, *buffers: Buffer) -> None:
        context, carries, constants = self.context, buffers[: self.carries], buffers[2 * self.carries :]
        turn = context.record(lambda: self.calls[0].enqueue(self.memory, [], [*carries, *constants]))

        def run() -> None:
            for turns in count(1):
                has_failed = turns % _REPLAYS_AT_ONCE == 0 and context.read(context.fault)[0]
                if has_failed or not context.read(carries[0]):
                    return
                turn.replay()

        context.call_python(run)


class Scan(_Control):
    """The body's kernels have fixed addresses, so it works on slots, between which and the sequences slices are copied.

    One recording holds a block of turns, with a row of slots for each sequence and stack.
    """

    def build(
        self, *inputs: Spec, body: Body, carries: int, sequences: int, length: int, reverse: bool, **_: Any
    ) -> None:
        self._build_calls([body], carries)
        self.sequences, self.length, self.reverse = sequences, length, reverse
        self.slices = [x.spec for x in (*body.inputs[carries : carries + sequences], *body.outputs[carries:])]
        strides = [round_up(x.nbytes, ALIGNMENT) for x in self.slices]
        by_launches = self.context.block_launches // max(len(self.calls[0].routine.operations), 1)
        self.block = max(1, min(length, by_launches, self.context.block_bytes // max(sum(strides), 1)))
        self.slots = [self.scratch((self.block, stride), "uint8") for stride in strides]
        self.turn = self.scratch((), "int64")

    def forward(self, *buffers: Buffer) -> None:
        context, outputs = self.context, self.carries + len(self.slices) - self.sequences
        carries, stacks, inputs = buffers[: self.carries], buffers[self.carries : outputs], buffers[outputs:]
        sequences, constants = inputs[self.carries :][: self.sequences], inputs[self.carries + self.sequences :]
        copies = [self._copy(number, whole) for number, whole in enumerate((*sequences, *stacks))]

        def enqueue_turns(turns: int) -> None:
            context.copy_slices(copies[: self.sequences], self.turn, turns)
            for number in range(turns):
                slots = [row.view(x, number * row.shape[1]) for row, x in zip(self.slots, self.slices, strict=True)]
                self.calls[0].enqueue(
                    self.memory, slots[self.sequences :], [*carries, *slots[: self.sequences], *constants]
                )
            context.copy_slices(copies[self.sequences :], self.turn, turns)
            enqueue_function("add", self.turn, self.turn, context.table_of([turns]))

        blocks, rest = divmod(self.length, self.block)
        context.clear(self.turn)
        if blocks == 1:
            enqueue_turns(self.block)
        else:
            block = context.record(lambda: enqueue_turns(self.block))

            def run() -> None:
                for start in range(0, blocks, _REPLAYS_AT_ONCE):
                    block.replay(min(_REPLAYS_AT_ONCE, blocks - start))

            context.call_python(run)
        if rest:
            enqueue_turns(rest)

    def _copy(self, number: int, whole: Buffer) -> SliceCopy:
        nbytes, slots = self.slices[number].nbytes, self.slots[number]
        first, step = (whole.address + whole.nbytes - nbytes, -nbytes) if self.reverse else (whole.address, nbytes)
        return SliceCopy(first, step, slots.address, slots.shape[1], nbytes, to_slots=number < self.sequences)


for _base in (Subroutine, Branch, Repeat, Scan):
    for _device in ("cpu", "cuda"):
        register(_base.__name__.lower(), _device)(type(_base.__name__, (_base,), {}))
