"""Collectives: by NCCL, on a lane of its own, or through the host and MPI where ranks share a GPU."""

import ctypes
import socket
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

from cupy.cuda import nccl, runtime

from mila.backend.core import Buffer, register
from mila.backend.core.ranks import Ranks
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.portable import collectives
from mila.backend.portable.collectives import move, own_runs

_LANE = 3
_REDUCED, _SCATTERED, _GATHERED = 4, 5, 6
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


class _ByNccl(collectives.Collective[CudaContext]):
    """NCCL works in place in the outputs, which the plan keeps until they are awaited. Inputs may be reused at once."""

    def prepare(self) -> None:
        self.communicator = communicator(self.context, self.world)
        if self.communicator is None:
            super().prepare()

    def run(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        if self.communicator is None:
            super().run(outputs, inputs)
        else:
            self.start(outputs, inputs)

    def start(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        raise NotImplementedError

    def _launch(self, call: Any, arguments: Sequence[tuple[int, ...]], marker: int, enabled: Buffer | None) -> None:
        """Calls NCCL with each tuple of arguments, as one launch on its lane.

        A CUDA graph cannot leave such a call out, so with `enabled` the host decides, and nothing is captured.
        """
        context = self.context

        def launch(stream: Any) -> None:
            if enabled is None or context.read(enabled):
                nccl.groupStart()
                for each in arguments:
                    call(*each, stream.ptr)
                nccl.groupEnd()

        with context.queue.lane(_LANE):
            context.queue.enqueue(launch, capturable=enabled is None)
            with context.queue.lane(marker):
                pass


def _nccl_type(buffer: Buffer) -> int:
    return int(getattr(nccl, f"NCCL_{buffer.dtype.upper()}"))


@register("all_reduce", "cuda")
class AllReduce(_ByNccl, collectives.AllReduce[CudaContext]):
    def start(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        enabled, *tensors = inputs
        arguments = [(out.address, out.address, out.size, _nccl_type(out), nccl.NCCL_SUM) for out in outputs]
        move(self.context, outputs, tensors)
        self._launch(self.communicator.allReduce, arguments, _REDUCED, enabled)


@register("reduce_scatter", "cuda")
class ReduceScatter(_ByNccl, collectives.ReduceScatter[CudaContext]):
    def start(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        pairs = zip(outputs, own_runs(self.world, outputs), strict=True)
        arguments = [(out.address, own.address, own.size, _nccl_type(out), nccl.NCCL_SUM) for out, own in pairs]
        move(self.context, outputs, inputs)
        self._launch(self.communicator.reduceScatter, arguments, _SCATTERED, None)


@register("all_gather", "cuda")
class AllGather(_ByNccl, collectives.AllGather[CudaContext]):
    def start(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        places = own_runs(self.world, outputs)
        pairs = zip(places, outputs, strict=True)
        arguments = [(own.address, out.address, own.nbytes, nccl.NCCL_UINT8) for own, out in pairs]
        move(self.context, places, inputs)
        self._launch(self.communicator.allGather, arguments, _GATHERED, None)


class _Joining(collectives.Await[CudaContext]):
    lane: int

    def run(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> None:
        self.context.queue.join(self.lane)
        super().run(outputs, inputs)


@register("await_reduce", "cuda")
class AwaitReduce(_Joining):
    lane = _REDUCED


@register("await_scatter", "cuda")
class AwaitScatter(_Joining, collectives.AwaitScatter[CudaContext]):
    lane = _SCATTERED


@register("await_gather", "cuda")
class AwaitGather(_Joining):
    lane = _GATHERED
