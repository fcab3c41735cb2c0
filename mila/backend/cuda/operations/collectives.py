"""Collectives: by NCCL, on a lane of its own, or through the host and MPI where ranks share a GPU."""

import ctypes
import socket
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from cupy.cuda import nccl, runtime
from numpy.typing import NDArray

from mila.backend.core import Buffer, Operation, Spec, ranks, register
from mila.backend.core.ranks import Ranks
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.portable.collectives import Rows, move, own_runs, parts_of

_LANE = 3
_SCATTERED, _GATHERED = 4, 5
"""Lanes without work, which follow `_LANE` up to its latest such collective. Joining one waits for nothing later."""


@cache
def communicator(context: CudaContext, world: Ranks) -> Any:
    """NCCL's communicator, or None if a rank lacks NCCL or two have the same GPU, which NCCL refuses."""
    context.activate()
    card = socket.gethostname(), runtime.deviceGetPCIBusId(context.index)
    cards, have_nccl = zip(*world.gather("connecting the GPUs", (card, nccl.available)), strict=True)
    if len(set(cards)) < world.size:
        return None
    if not all(have_nccl):
        warnings.warn(
            "NCCL is not installed, so gradients pass through the host, which is slow. Install `nvidia-nccl-cu12` or "
            "`nvidia-nccl-cu13`, to match CuPy.",
            stacklevel=2,
        )
        return None
    name = world.gather("connecting the GPUs", nccl.get_unique_id() if world.rank == 0 else None)[0]
    connected = nccl.NcclCommunicator(world.size, name, world.rank)
    # Destroying it would wait for every CUDA graph that uses it, so it lasts as long as the process.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(connected))
    return connected


def _on_host(
    context: CudaContext, message: Buffer, change: Callable[[NDArray[Any]], None], enabled: Buffer | None = None
) -> None:
    def exchange(stream: Any) -> None:
        if enabled is None or context.read(enabled):
            array = context.read(message)
            change(array)
            context.upload(message, array)

    context.queue.enqueue(exchange, capturable=False)


def _start_group(context: CudaContext, call: Any, arguments: Sequence[tuple[int, ...]], marker: int) -> None:
    """Calls NCCL with each tuple of arguments, as one launch on its lane."""

    def launch(stream: Any) -> None:
        nccl.groupStart()
        for each in arguments:
            call(*each, stream.ptr)
        nccl.groupEnd()

    with context.queue.lane(_LANE):
        context.queue.enqueue(launch)
        with context.queue.lane(marker):
            pass


@register("all_reduce", "cuda")
class AllReduce(Operation[CudaContext]):
    """A CUDA graph cannot leave a call of NCCL out, so with `enabled` the host decides, and nothing is captured."""

    def build(self, enabled: Spec | None, *tensors: Spec) -> None:
        self.count, self.world = len(tensors), ranks.world
        self.communicator = communicator(self.context, self.world)
        if self.communicator is None:
            self.message = self.scratch((sum(tensor.size for tensor in tensors),), tensors[0].dtype)

    def forward(self, *buffers: Any) -> None:
        outputs, (enabled, *inputs) = buffers[: self.count], buffers[self.count :]
        (self._through_host if self.communicator is None else self._by_nccl)(outputs, enabled, inputs)

    def _by_nccl(self, outputs: Sequence[Buffer], enabled: Buffer | None, inputs: Sequence[Buffer]) -> None:
        """In place in the outputs, which the plan keeps until `await_reduce`. The inputs may be reused at once."""
        context, kind = self.context, getattr(nccl, f"NCCL_{outputs[0].dtype.upper()}")

        def launch(stream: Any) -> None:
            if enabled is None or context.read(enabled):
                nccl.groupStart()
                for out in outputs:
                    self.communicator.allReduce(out.address, out.address, out.size, kind, nccl.NCCL_SUM, stream.ptr)
                nccl.groupEnd()

        move(context, outputs, inputs)
        with context.queue.lane(_LANE):
            context.queue.enqueue(launch, capturable=enabled is None)

    def _through_host(self, outputs: Sequence[Buffer], enabled: Buffer | None, inputs: Sequence[Buffer]) -> None:
        context, message = self.context, self.message.view(self.message)

        parts = parts_of(message, inputs)
        move(context, parts, inputs)
        _on_host(context, message, self.world.sum, enabled)
        move(context, outputs, parts)


@register("await_reduce", "cuda")
class AwaitReduce(Operation[CudaContext]):
    lane = _LANE

    def build(self, *tensors: Spec) -> None:
        self.count = len(tensors)

    def forward(self, *buffers: Buffer) -> None:
        self.context.queue.join(self.lane)
        move(self.context, buffers[: self.count], buffers[self.count :])


@register("reduce_scatter", "cuda")
class ReduceScatter(Operation[CudaContext]):
    """NCCL works in place in the outputs, which the plan keeps until `await_scatter`."""

    def build(self, *tensors: Spec) -> None:
        self.count, self.world = len(tensors), ranks.world
        self.communicator = communicator(self.context, self.world)
        if self.communicator is None:
            self.message = self.scratch((sum(tensor.size for tensor in tensors),), tensors[0].dtype)

    def forward(self, *buffers: Buffer) -> None:
        context, outputs, inputs = self.context, buffers[: self.count], buffers[self.count :]
        sums = own_runs(self.world, outputs)
        if self.communicator is None:
            rows = Rows(self.world, self.message)
            rows.pack(inputs)
            _on_host(context, rows.message, self.world.sum_own_row)
            move(context, sums, rows.own(sums))
        else:
            kind, pairs = getattr(nccl, f"NCCL_{outputs[0].dtype.upper()}"), zip(outputs, sums, strict=True)
            arguments = [(out.address, own.address, own.size, kind, nccl.NCCL_SUM) for out, own in pairs]
            move(context, outputs, inputs)
            _start_group(context, self.communicator.reduceScatter, arguments, _SCATTERED)


@register("await_scatter", "cuda")
class AwaitScatter(Operation[CudaContext]):
    def build(self, *tensors: Spec, parts: int) -> None:
        self.count, self.world = len(tensors), ranks.world

    def forward(self, *buffers: Buffer) -> None:
        self.context.queue.join(_SCATTERED)
        move(self.context, buffers[: self.count], own_runs(self.world, buffers[self.count :]))


@register("all_gather", "cuda")
class AllGather(Operation[CudaContext]):
    """NCCL works in place in the outputs, so the inputs may be reused at once. It is told only of bytes."""

    def build(self, *runs: Spec, parts: int) -> None:
        self.count, self.world = len(runs), ranks.world
        self.communicator = communicator(self.context, self.world)
        if self.communicator is None:
            self.message = self.scratch((parts * sum(run.size for run in runs),), runs[0].dtype)

    def forward(self, *buffers: Buffer) -> None:
        context, outputs, runs = self.context, buffers[: self.count], buffers[self.count :]
        if self.communicator is None:
            rows = Rows(self.world, self.message)
            move(context, rows.own(runs), runs)
            _on_host(context, rows.message, self.world.gather_rows)
            rows.unpack(outputs)
        else:
            places = own_runs(self.world, outputs)
            pairs = zip(places, outputs, strict=True)
            arguments = [(own.address, out.address, own.nbytes, nccl.NCCL_UINT8) for own, out in pairs]
            move(context, places, runs)
            _start_group(context, self.communicator.allGather, arguments, _GATHERED)


@register("await_gather", "cuda")
class AwaitGather(AwaitReduce):
    lane = _GATHERED
