"""The current GPU's memory, and the way there from the host."""

import gc
import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from mila import dtypes
from mila.backend.core import ALIGNMENT, Buffer, Spec, round_up
from mila.backend.cuda.runtime.queue import new_event

_POOLED_BYTES = 32 << 20
"""Larger buffers go back to the driver when they are freed."""
_STAGING_BYTES, _STAGES = 4 << 20, 4
_LANDING_BYTES = 1 << 16
_WORTH_A_STREAM = 1 << 20
_OUT_OF_MEMORY = 2
"""`cudaErrorMemoryAllocation`, which CuPy does not export."""


class Memory:
    def __init__(self) -> None:
        self._pool = cupy.cuda.MemoryPool()
        self._stages = itertools.cycle([_Stage() for _ in range(_STAGES)])
        self.prefetcher = Prefetcher(self)
        self._pinned = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(_LANDING_BYTES), 0)

    @cached_property
    def _landing(self) -> NDArray[np.uint8]:
        return np.frombuffer(self._pinned, "uint8", _LANDING_BYTES)

    def allocate(self, spec: Spec) -> Any:
        """CuPy's owner of enough memory."""
        try:
            return self._allocate(spec)
        except MemoryError:
            gc.collect()  # Dropped models may still hold memory.
            return self._allocate(spec)

    def _allocate(self, spec: Spec) -> Any:
        try:
            if spec.nbytes <= _POOLED_BYTES:
                return self._pool.malloc(spec.nbytes or 1)
            if self._pool.free_bytes() > spec.nbytes // 2:
                self._pool.free_all_blocks()
            return cupy.cuda.Memory(spec.nbytes)
        except (MemoryError, runtime.CUDARuntimeError) as error:
            if getattr(error, "status", _OUT_OF_MEMORY) != _OUT_OF_MEMORY:
                raise
            free = self.free_bytes() / 2**30
            raise MemoryError(f"The GPU has {free:.2f} GiB free, too little for a tensor {spec}.") from None

    def free_bytes(self) -> int:
        return int(runtime.memGetInfo()[0])

    def send(self, data: NDArray[np.uint8], address: int, stream: Any) -> None:
        """Through a ring of pinned buffers, so that the host waits only when it is a whole ring ahead."""
        for start in range(0, data.size, _STAGING_BYTES):
            next(self._stages).send(data[start : start + _STAGING_BYTES], address + start, stream)

    def fetch(self, sources: Sequence[Buffer], stream: Any) -> list[NDArray[Any]]:
        """Small ones land in pinned memory, since a copy to any other makes the host wait."""
        arrays, start = [], 0
        for x in sources:
            if start + x.nbytes <= _LANDING_BYTES:
                arrays.append(np.ndarray(x.shape, dtypes.NUMPY[x.dtype], self._landing, start))
                address, start = self._pinned.ptr + start, start + round_up(x.nbytes, 16)
            else:
                arrays.append(np.empty(x.shape, dtypes.NUMPY[x.dtype]))
                address = arrays[-1].ctypes.data
            runtime.memcpyAsync(address, x.address, x.nbytes, runtime.memcpyDeviceToHost, stream.ptr)
        stream.synchronize()
        return [array if array.base is None else array.copy() for array in arrays]


class Prefetcher:
    """Sends the next step's arrays to the GPU, on a stream of their own, while the step before is running."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._stream = memory, cupy.cuda.Stream(non_blocking=True)
        self._space: Any = None
        self._nbytes = 0
        self._waiting: list[tuple[NDArray[Any], int]] = []
        """Arrays, and their addresses."""
        self._emptied = new_event()

    def receive(self, arrays: Sequence[NDArray[Any]], main: Any) -> None:
        large = [array for array in arrays if array.nbytes >= _WORTH_A_STREAM and array.dtype.kind != "O"]
        *starts, nbytes = itertools.accumulate((round_up(array.nbytes, ALIGNMENT) for array in large), initial=0)
        self._waiting = []
        if not large:
            return
        if nbytes > self._nbytes:
            self.release()
            try:
                self._space, self._nbytes = self._memory.allocate(Spec((nbytes,), "uint8")), nbytes
            except MemoryError:
                return  # They will go straight to their places.
            main.record(self._emptied)  # Earlier work may still be using this memory.
        self._stream.wait_event(self._emptied)
        try:
            for array, start in zip(large, starts, strict=True):
                self._memory.send(as_bytes(array), self._space.ptr + start, self._stream)
                self._waiting.append((array, self._space.ptr + start))
        finally:
            main.wait_event(self._stream.record(new_event()))

    def deliver(self, array: NDArray[Any], target: Buffer, main: Any) -> bool:
        """Enqueues the last part of its way, if it is waiting here."""
        for number, (waiting, address) in enumerate(self._waiting):
            if waiting is array and array.dtype == dtypes.NUMPY[target.dtype]:
                del self._waiting[number]
                runtime.memcpyAsync(target.address, address, target.nbytes, runtime.memcpyDeviceToDevice, main.ptr)
                main.record(self._emptied)
                return True
        return False

    def release(self) -> None:
        self._space, self._nbytes, self._waiting = None, 0, []


def as_bytes(array: NDArray[Any], dtype: Any = None) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array, dtype).reshape(-1).view("uint8")


class _Stage:
    def __init__(self) -> None:
        self._memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(_STAGING_BYTES), 0)
        self._sent = new_event()

    def send(self, data: NDArray[Any], address: int, stream: Any) -> None:
        self._sent.synchronize()
        np.frombuffer(self._memory, "uint8", data.size)[:] = data
        runtime.memcpyAsync(address, self._memory.ptr, data.size, runtime.memcpyHostToDevice, stream.ptr)
        stream.record(self._sent)
