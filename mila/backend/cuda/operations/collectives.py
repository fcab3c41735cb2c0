"""Sums over the ranks: by NCCL, on a lane of its own, or through the host and MPI where ranks share a GPU."""

import ctypes
import socket
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

from cupy.cuda import nccl, runtime

from mila.backend.core import Buffer, Operation, Spec, ranks, register
from mila.backend.core.ranks import Ranks
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.portable.collectives import move, parts_of

_LANE = 3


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

        def exchange(stream: Any) -> None:
            if enabled is None or context.read(enabled):
                array = context.read(message)
                self.world.sum(array)
                context.upload(message, array)

        parts = parts_of(message, inputs)
        move(context, parts, inputs)
        context.queue.enqueue(exchange, capturable=False)
        move(context, outputs, parts)


@register("await_reduce", "cuda")
class AwaitReduce(Operation[CudaContext]):
    def build(self, *tensors: Spec) -> None:
        self.count = len(tensors)

    def forward(self, *buffers: Buffer) -> None:
        self.context.queue.join(_LANE)
        move(self.context, buffers[: self.count], buffers[self.count :])
