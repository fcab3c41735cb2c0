"""A GPU's context: its memory, its streams, and work that is launched at once or captured as a CUDA graph."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from cupy.cuda import runtime
from numpy.typing import NDArray

from mila import config, dtypes
from mila.backend.core.buffer import Buffer, Spec
from mila.backend.core.context import DeviceContext, Recording
from mila.backend.core.strides import Region
from mila.backend.cuda.codegen import compiler
from mila.backend.cuda.runtime import copies
from mila.backend.cuda.runtime.kernel import Kernel
from mila.interrupts import uninterrupted

Launch = Callable[[Any], object]
"""Puts work on the CuPy stream that it is given."""

_POOLED_BYTES = 32 << 20
"""Larger buffers go back to the driver when they are freed."""
_STAGING_BYTES, _STAGES = 4 << 20, 4
_WORKSPACE_BYTES = 32 << 20
_COUNTERS = 1 << 16
_DEFAULT_SHARED_BYTES = 48 << 10
_ASIDE = -1
"""A lane that no operation uses."""
_OLDEST = 75
_OUT_OF_MEMORY = 2
"""`cudaErrorMemoryAllocation`, which CuPy does not export."""


class Lane:
    """A stream, with what two kernels that run side by side cannot share."""

    def __init__(self, context: CudaContext) -> None:
        self._context = context
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.counters = context.allocate(Spec((_COUNTERS,), "uint32"))
        """By which a kernel's blocks learn which of them ends last. They are zero between kernels."""
        runtime.memsetAsync(self.counters.address, 0, self.counters.nbytes, self.stream.ptr)

    @cached_property
    def workspace(self) -> Buffer:
        """For cuBLASLt."""
        return self._context.allocate(Spec((_WORKSPACE_BYTES,), "uint8"))


class _Graph:
    """Its first run is launch by launch, since libraries load and compile then, which a capture does not allow."""

    def __init__(self, context: CudaContext) -> None:
        self._context = context
        self.launches: list[Callable[[], object]] = []
        self.arguments: list[Any] = []
        self.capturable = True
        self._has_run = False
        self._graph: Any = None

    def replay(self, times: int = 1) -> None:
        stream = self._context.activate().stream
        for _ in range(times):
            if self._graph is None and self._has_run and self.capturable and self.launches:
                self._graph = self._capture(stream)
            if self._graph is None:
                self._launch_each()
            else:
                self._graph.launch(stream)
            self._has_run = True

    @uninterrupted()
    def _capture(self, stream: Any) -> Any:
        stream.begin_capture()
        try:
            self._launch_each()
        finally:
            graph = stream.end_capture()
        return graph

    @uninterrupted()
    def _launch_each(self) -> None:
        for launch in self.launches:
            launch()


class CudaContext(DeviceContext):
    device = "cuda"
    is_asynchronous = True
    product_alignment = 64

    def __init__(self, index: int) -> None:
        self.index, self._forked = index, False
        properties = _open(index)
        self.model: str = properties["name"].decode()
        self.architecture: int = 10 * properties["major"] + properties["minor"]
        self.multiprocessors: int = properties["multiProcessorCount"]
        self.shared_bytes: int = properties["sharedMemPerBlockOptin"]
        if self.architecture < _OLDEST:
            raise RuntimeError(f"The {self.model} is too old: mila needs compute capability 7.5 or later.")
        self._pool = cupy.cuda.MemoryPool()
        self._kernels: dict[tuple[Any, ...], Kernel] = {}
        self._graph: _Graph | None = None
        self._lanes = {0: Lane(self)}
        self._forks: set[int] = set()
        self.current_lane = self._lanes[0]
        self._stages = itertools.cycle(_Stage() for _ in range(_STAGES))
        super().__init__(f"cuda:{index}")

    def activate(self) -> Lane:
        """Makes this the calling thread's GPU, and gives the main lane."""
        self._select()
        return self._lanes[0]

    def _select(self) -> None:
        if self._forked:
            raise RuntimeError(
                "CUDA cannot be used after `fork`, so neither can the GPU's layers, ops and random generators. "
                "Start the process with multiprocessing's 'spawn', or give a `PyDataset` `use_multiprocessing=False`."
            )
        runtime.setDevice(self.index)

    def kernel(self, file: str, function: str, *parameters: Any, shared_bytes: int = 0) -> Kernel:
        """A kernel from one of our files, with these template parameters."""
        return self.compiled(f'#include "{file}"', compiler.instance(function, *parameters), shared_bytes=shared_bytes)

    def compiled(self, source: str, name: str, *options: str, shared_bytes: int = 0) -> Kernel:
        key = source, name, shared_bytes
        if key not in self._kernels:
            self.activate()
            symbol, cubin = compiler.compile_kernel(source, name, self.architecture, *options)
            module = cupy.cuda.Module()
            module.load(cubin)
            function = module.get_function(symbol)
            if shared_bytes > _DEFAULT_SHARED_BYTES:
                limit = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                cupy.cuda.driver.funcSetAttribute(function.ptr, limit, shared_bytes)
            self._kernels[key] = Kernel(self, function, shared_bytes)
        return self._kernels[key]

    def enqueue(self, launch: Launch, *, capturable: bool = True) -> None:
        """Runs `launch` on the current lane, now or in each replay. One that waits for the host is not capturable."""
        stream = self.current_lane.stream
        if self._graph is None:
            self.activate()
            launch(stream)
        else:
            self._graph.launches.append(lambda: launch(stream))
            self._graph.capturable &= capturable

    @contextmanager
    def lane(self, number: int) -> Iterator[None]:
        """Work enqueued in the block follows all earlier work, and runs beside later work until `join`."""
        if number not in self._lanes:
            self._lanes[number] = Lane(self)
        outer = self.current_lane
        try:
            self.current_lane = self._lanes[number]
            self.enqueue(lambda stream: stream.wait_event(outer.stream.record(_event())))
            self._forks.add(number)
            yield
        finally:
            self.current_lane = outer

    def join(self, *numbers: int) -> None:
        """Later work follows that of these lanes."""
        for number in self._forks.intersection(numbers):
            self._forks.remove(number)
            side = self._lanes[number].stream
            self.enqueue(lambda stream, side=side: stream.wait_event(side.record(_event())))  # type: ignore[misc]

    def side_by_side(self, main: Callable[[], None], aside: Callable[[], None]) -> None:
        with self.lane(_ASIDE):
            aside()
        main()
        self.join(_ASIDE)

    def keep_alive(self, *buffers: Any) -> None:
        """A CUDA graph holds only addresses. Programs own their tensors' memory, but not the kernels' tables."""
        if self._graph is not None:
            self._graph.arguments.append(buffers)

    def table_of(self, numbers: Sequence[Any]) -> Buffer:
        """Constant int64 numbers for a kernel to read."""
        return self.from_numpy(np.array(numbers, "int64"))

    def record(self, enqueue: Callable[[], None]) -> Recording:
        with self.lock:
            # A recording joins only its own lanes: a capture cannot wait for one that an error left forked.
            outer, graph = (self._graph, self._forks, self.current_lane), _Graph(self)
            try:
                self._graph, self._forks = graph, set()
                enqueue()
                self.join(*self._forks)
            finally:
                self._graph, self._forks, self.current_lane = outer
        return graph

    def allocate(self, spec: Spec) -> Buffer:
        try:
            return self._allocate(spec)
        except MemoryError:
            gc.collect()  # Dropped models may still hold memory.
            return self._allocate(spec)

    def _allocate(self, spec: Spec) -> Buffer:
        self._select()
        try:
            memory = self._pool.malloc(spec.nbytes or 1) if spec.nbytes <= _POOLED_BYTES else self._reserve(spec.nbytes)
        except (MemoryError, runtime.CUDARuntimeError) as error:
            if getattr(error, "status", _OUT_OF_MEMORY) != _OUT_OF_MEMORY:
                raise
            free = self.free_bytes() / 2**30
            raise MemoryError(f"The GPU has {free:.2f} GiB free, too little for a tensor {spec}.") from None
        return Buffer(spec.shape, spec.dtype, self, memory.ptr, memory)

    def _reserve(self, nbytes: int) -> Any:
        if self._pool.free_bytes() > nbytes // 2:
            self._pool.free_all_blocks()
        return cupy.cuda.Memory(nbytes)

    def upload(self, target: Buffer, array: NDArray[Any]) -> None:
        """Through a ring of pinned buffers, so that the host waits only when it is a whole ring ahead."""
        data = np.ascontiguousarray(array, dtypes.NUMPY[target.dtype]).reshape(-1).view("uint8")
        assert data.size == target.nbytes
        with self.lock:
            stream = self.activate().stream
            for start in range(0, data.size, _STAGING_BYTES):
                next(self._stages).send(data[start : start + _STAGING_BYTES], target.address + start, stream)

    def read(self, source: Buffer) -> NDArray[Any]:
        array = np.empty(source.shape, dtypes.NUMPY[source.dtype])
        with self.lock:
            stream = self.activate().stream
            runtime.memcpyAsync(
                array.ctypes.data, source.address, source.nbytes, runtime.memcpyDeviceToHost, stream.ptr
            )
            stream.synchronize()
        return array

    def as_array(self, buffer: Buffer) -> Any:
        self.synchronize()
        memory = cupy.cuda.UnownedMemory(buffer.address, buffer.nbytes, buffer.owner, self.index)
        return cupy.ndarray(buffer.shape, dtypes.NUMPY[buffer.dtype], cupy.cuda.MemoryPointer(memory, 0))

    def clear(self, target: Buffer) -> None:
        copies.clear(self, target)

    def copy_regions(self, regions: Sequence[Region]) -> None:
        copies.copy_regions(self, regions)

    def synchronize(self) -> None:
        with self.lock:
            self.activate().stream.synchronize()

    def free_bytes(self) -> int:
        self.activate()
        return int(runtime.memGetInfo()[0])

    def time_each(self, steps: Sequence[Callable[[], None]], rounds: int) -> NDArray[Any]:
        """The GPU reads its own clock between the steps of one graph. An empty first step measures what that costs."""
        clock, stamp = self.allocate(Spec((len(steps) + 3,), "int64")), self.kernel("copies.cu", "read_clock")

        def enqueue() -> None:
            for number, step in enumerate([None, None, None, *steps]):
                if step:
                    step()
                stamp(1, 1, clock.after(number))

        graph, times = self.record(enqueue), []
        graph.replay(2)
        for _ in range(rounds):
            graph.replay(2)
            times.append(np.diff(self.read(clock))[1:] / 1e9)
        idle, *busy = np.median(times, axis=0)
        return np.maximum(np.array(busy) - idle, 0)  # type: ignore[no-any-return]

    def describe(self) -> str:
        version = cupy.cuda.driver.get_build_version() // 1000
        return f"{self.model}, sm_{self.architecture}, {self.free_bytes() / 2**30:.1f} GiB free, CUDA {version}"

    def settings(self) -> tuple[Any, ...]:
        return (config.tf32(),)

    def uses_tf32(self, multiplications: float, training: bool, convolves: bool = False) -> bool:
        """Whether a float32 product of this size rounds its operands.

        A small one stays exact, since that costs only microseconds. In a training step, those count sooner.
        Convolutions stay exact for longer, since their rounding adds up over deep stacks.
        """
        least = 1 << (16 if training else 27 if convolves else 25)
        return config.tf32() and self.architecture >= 80 and multiplications >= least

    def supports(self, dtype: str) -> bool:
        return dtype != "bfloat16" or self.architecture >= 80

    def after_fork(self) -> None:
        super().after_fork()
        self._forked = True


class _Stage:
    def __init__(self) -> None:
        self._memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(_STAGING_BYTES), 0)
        self._array = np.frombuffer(self._memory, "uint8", _STAGING_BYTES)
        self._sent = _event()

    def send(self, data: NDArray[Any], address: int, stream: Any) -> None:
        self._sent.synchronize()
        self._array[: data.size] = data
        runtime.memcpyAsync(address, self._memory.ptr, data.size, runtime.memcpyHostToDevice, stream.ptr)
        stream.record(self._sent)


def _event() -> Any:
    return cupy.cuda.Event(disable_timing=True)


def _open(index: int) -> Any:
    try:
        if index >= (count := runtime.getDeviceCount()):
            raise RuntimeError(f"There is no cuda:{index}: this machine has {count} GPUs, numbered from 0.")
        runtime.setDevice(index)
        for library in ("nvrtc", "cublasLt"):
            load_nvidia_dynamic_lib(library)
        return runtime.getDeviceProperties(index)
    except runtime.CUDARuntimeError as error:
        version = cupy.cuda.driver.get_build_version() // 1000
        raise RuntimeError(
            f"Cannot use cuda:{index}: {error}. It needs an NVIDIA GPU whose driver supports CUDA {version}; "
            "`nvidia-smi` shows the driver's version. Install the matching extra, `cuda12` or `cuda13`."
        ) from None
