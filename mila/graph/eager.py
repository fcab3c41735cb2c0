"""Runs nodes at once. One that is like an earlier one reuses its operation, and on the CPU its recorded work."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np

from mila import dtypes
from mila.backend.core import Buffer, DeviceContext
from mila.backend.core.context import Work
from mila.defaults import defaults
from mila.graph.scope import eager_context
from mila.graph.tensor import Node, Tensor, blanks

_MOST_KEPT = 1024
_SMALL_BYTES = 1 << 20
"""With larger results, the kernels take far longer than launching them, and a recording could hold much memory."""


class Prepared:
    """The operation for all nodes of one signature."""

    def __init__(self, node: Node, context: DeviceContext, trains: bool) -> None:
        self._node = like = node.on(blanks(node.inputs))
        self._operation = like.op.build_for_training(like, context) if trains else like.op.build(like, context)
        like.binding, self._context = None, context
        self._tensors = *like.reads, *like.results
        self._meets_faults = like.op.contract.checks or like.op.contract.stops_on_fault
        self._is_small = sum(x.spec.nbytes for x in like.results) <= _SMALL_BYTES
        self._work: Work = self._enqueue
        self._uses = 0

    def run(self, node: Node) -> None:
        context, like = self._context, self._node
        node.training, node.saved = like.training, like.saved and blanks(like.saved)
        with context.lock:
            buffers = [_buffer(x, context) for x in node.inputs if x is not None]
            for result in node.outputs + node.saved:
                if result is not None:
                    result.buffer = context.allocate(result.spec)
                    buffers.append(result.buffer)
            buffers += map(context.allocate, self._operation.scratch_space)
            self._uses += 1
            if self._uses == 2 and self._is_small:
                self._work = context.for_any_buffers(self._enqueue, buffers)
            if self._meets_faults:
                context.work_for(self)
            self._work(buffers)
            if self._meets_faults:
                context.raise_fault(self)

    def _enqueue(self, buffers: Sequence[Buffer]) -> None:
        operation, held = self._operation, dict(zip(self._tensors, buffers, strict=False))
        try:
            for scratch, memory in zip(operation.scratch_space, buffers[len(held) :], strict=True):
                scratch.place(memory)
            self._node.op.enqueue(self._node, operation, held.get)
        finally:
            operation.release()


_prepared: dict[Hashable, Prepared | None] = {}


def prepared(node: Node, trains: bool) -> Prepared | None:
    """None if no kernel runs the node."""
    context, signature = context_of(node.inputs), node.op.signature(node)
    key = signature, trains, context, context.settings(), defaults.epsilon
    if signature is not None and (found := _prepared.get(key, False)) is not False:
        return found  # type: ignore[return-value]
    found = Prepared(node, context, trains) if node.op.has_kernel(node, context) else None
    if signature is not None:
        with context.lock:
            if len(_prepared) >= _MOST_KEPT:
                _prepared.pop(next(iter(_prepared)), None)
            _prepared[key] = found
    return found


def context_of(tensors: Sequence[Tensor | None]) -> DeviceContext:
    """Where an eager op runs: with its variables, else with its other inputs, else where the policy says."""
    first = None
    for x in tensors:
        if x is not None and (context := x.context) is not None:
            if (x if x.base is None else x.base).variable is not None:
                return context
            first = first or context
    return first or eager_context()


def _buffer(x: Tensor, context: DeviceContext) -> Buffer:
    if x.buffer is not None and x.buffer.context is context:
        return x.buffer
    if x.host is not None and not x.shape:
        return _number(context, x.dtype, x.host.tobytes())
    return x.buffer_on(context)


@lru_cache(maxsize=_MOST_KEPT)
def _number(context: DeviceContext, dtype: str, bits: bytes) -> Buffer:
    return context.from_numpy(np.frombuffer(bits, dtypes.NUMPY[dtype]).reshape(()))
