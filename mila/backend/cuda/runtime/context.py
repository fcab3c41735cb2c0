"""A GPU's context: what the card can do, the kernels that it has loaded, and its memory and queue."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from cupy.cuda import runtime
from numpy.typing import NDArray

from mila import config, dtypes
from mila.backend.core import Buffer, DeviceContext, Recording, SliceCopy, Spec, StridedCopy
from mila.backend.cuda.codegen import compiler
from mila.backend.cuda.runtime import clock, copies
from mila.backend.cuda.runtime.kernel import Kernel
from mila.backend.cuda.runtime.memory import Memory, as_bytes
from mila.backend.cuda.runtime.queue import Queue
from mila.backend.cuda.runtime.regions import RegionLaunch
from mila.backend.regions import Region

_ASIDE = -1
"""A lane that no operation uses."""
_OLDEST = 75
_NEEDED_FOR = {"tf32": 80, "bfloat16": 80, "float8": 89}
_compilers = ThreadPoolExecutor(thread_name_prefix="mila-nvrtc")


class CudaContext(DeviceContext):
    device = "cuda"
    is_asynchronous = True
    product_alignment, product_rows = 64, 256
    block_launches, block_bytes = 128, 16 << 20
    launch_cost, instruction_cost = 1 << 22, 0.05

    def __init__(self, index: int) -> None:
        self.index, self._forked = index, False
        properties = _open(index)
        self.model: str = properties["name"].decode()
        self.architecture: int = 10 * properties["major"] + properties["minor"]
        self.multiprocessors: int = properties["multiProcessorCount"]
        self.shared_bytes: int = properties["sharedMemPerBlockOptin"]
        self.total_bytes: int = properties["totalGlobalMem"]
        self.largest_logits = self.total_bytes // 32
        if self.architecture < _OLDEST:
            raise RuntimeError(f"The {self.model} is too old: mila needs compute capability 7.5 or later.")
        compiler.require_architecture(self.architecture, self.model)
        self._kernels: dict[tuple[Any, ...], Kernel] = {}
        self._unloaded: list[Kernel] = []
        self._memory = Memory()
        self.queue = Queue(self)
        super().__init__(f"cuda:{index}")

    def activate(self) -> Any:
        """Makes this the calling thread's GPU, and gives its main stream."""
        self._select()
        return self.queue.main.stream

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
        """It compiles beside the caller, so all kernels of a recording compile in parallel."""
        key = source, name, shared_bytes
        if key not in self._kernels:
            code = _compilers.submit(compiler.compile_kernel, source, name, self.architecture, *options)
            self._kernels[key] = Kernel(self.queue, code, shared_bytes)
            self._unloaded.append(self._kernels[key])
        return self._kernels[key]

    def launch_of(self, region: Region) -> RegionLaunch:
        return RegionLaunch(self, region)

    def side_by_side(self, main: Callable[[], None], aside: Callable[[], None]) -> None:
        with self.queue.lane(_ASIDE):
            aside()
        main()
        self.queue.join(_ASIDE)

    def table_of(self, numbers: Sequence[Any]) -> Buffer:
        return self.from_numpy(np.array(numbers, "int64"))

    def record(self, enqueue: Callable[[], None]) -> Recording:
        with self.lock:
            recording = self.queue.record(enqueue)
            self._select()
            while self._unloaded:  # Ctrl-C can end this wait, but not one in the middle of a run.
                self._unloaded.pop().loaded()
            return recording

    def allocate(self, spec: Spec) -> Buffer:
        self._select()
        memory = self._memory.allocate(spec)
        return Buffer(spec.shape, spec.dtype, self, memory.ptr, memory)

    def upload(self, target: Buffer, array: NDArray[Any]) -> None:
        assert array.size == target.size
        with self.lock:
            stream = self.activate()
            if not self._memory.prefetcher.deliver(array, target, stream):
                self._memory.send(as_bytes(array, dtypes.NUMPY[target.dtype]), target.address, stream)

    def expect(self, arrays: Sequence[NDArray[Any]] | None) -> None:
        with self.lock:
            if arrays is None:
                self._memory.prefetcher.release()
            elif arrays:
                self._memory.prefetcher.receive(arrays, self.activate())

    def read(self, source: Buffer) -> NDArray[Any]:
        return self.read_all([source])[0]

    def read_all(self, sources: Sequence[Buffer]) -> list[NDArray[Any]]:
        with self.lock:
            return self._memory.fetch(sources, self.activate())

    def as_array(self, buffer: Buffer) -> Any:
        self.synchronize()
        memory = cupy.cuda.UnownedMemory(buffer.address, buffer.nbytes, buffer.owner, self.index)
        return cupy.ndarray(buffer.shape, dtypes.NUMPY[buffer.dtype], cupy.cuda.MemoryPointer(memory, 0))

    def clear(self, target: Buffer) -> None:
        copies.clear(self, target)

    def copy(self, target: Buffer, source: Buffer) -> None:
        """The driver's copy costs the host less, and our kernel costs a graph less."""
        if self.queue.is_recording:
            super().copy(target, source)
        elif nbytes := target.nbytes:
            to, origin, kind = target.address, source.address, runtime.memcpyDeviceToDevice
            self.queue.enqueue(lambda stream: runtime.memcpyAsync(to, origin, nbytes, kind, stream.ptr))

    def copy_strided(self, blocks: Sequence[StridedCopy]) -> None:
        copies.copy_strided(self, blocks)

    def copy_slices(self, slices: Sequence[SliceCopy], turn: Buffer, count: int) -> None:
        copies.copy_slices(self, slices, turn, count)

    def call_python(self, function: Callable[[], None]) -> None:
        self.queue.call_python(function)

    def change_on_host(
        self, buffer: Buffer, change: Callable[[NDArray[Any]], None], enabled: Buffer | None = None
    ) -> None:
        def exchange(stream: Any) -> None:
            if enabled is None or self.read(enabled):
                array = self.read(buffer)
                change(array)
                self.upload(buffer, array)

        self.queue.enqueue(exchange, capturable=False)

    def synchronize(self) -> None:
        with self.lock:
            self.activate().synchronize()

    def free_bytes(self) -> int:
        self.activate()
        return self._memory.free_bytes()

    def time_each(self, steps: Sequence[Callable[[], None]], rounds: int) -> NDArray[Any]:
        return clock.time_each(self, steps, rounds)

    def describe(self) -> str:
        version = cupy.cuda.driver.get_build_version() // 1000
        return f"{self.model}, sm_{self.architecture}, {self.free_bytes() / 2**30:.1f} GiB free, CUDA {version}"

    def settings(self) -> tuple[Any, ...]:
        return (config.tf32(),)

    def supports(self, dtype: str) -> bool:
        return self.architecture >= _NEEDED_FOR.get(dtype, _OLDEST)

    def after_fork(self) -> None:
        super().after_fork()
        self._forked = True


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
