"""Times each operation of a program."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from mila.backend.core import DeviceContext, Spec
from mila.backend.portable.regions import enqueue_function
from mila.compiler.program import Program
from mila.graph import Node, Tensor
from mila.graph.storage import recall

_ROUNDS = 5
_SWEPT_BYTES = 1 << 28
"""More than a cache holds."""


class Timing(NamedTuple):
    node: Node
    seconds: float


def time_operations(program: Program, inputs: Sequence[Any]) -> list[Timing]:
    """Runs the program a few times, and then gives its variables their old values again."""
    context = program.context
    with context.lock:
        recall()
        written = [variable.buffer_on(context) for variable in program.graph.writes]
        stored = [(buffer, context.download(buffer)) for buffer in written]
        batch = [x if isinstance(x, Tensor) else Tensor(placed := context.from_numpy(x), placed) for x in inputs]
        program.load_inputs(batch)
        steps = [partial(program.load_inputs, batch), *(partial(program.enqueue_node, n) for n in program.operations)]
        try:
            seconds = context.time_each(steps, _ROUNDS)[1:]
        finally:
            for buffer, value in stored:
                context.upload(buffer, value)
        context.raise_fault()
    return list(map(Timing, program.operations, seconds.tolist()))


def bandwidth(context: DeviceContext) -> float:
    """The bytes that one pass over a large tensor reads and writes in a second."""
    nbytes = min(_SWEPT_BYTES, (context.free_bytes() or 2 * _SWEPT_BYTES) // 2)
    swept = context.allocate(Spec((nbytes // 64 * 16,), "float32"))
    with context.lock:
        context.clear(swept)
        (seconds,) = context.time_each([lambda: enqueue_function("negative", swept, swept)], _ROUNDS)
    return float(2 * swept.nbytes / seconds)
