"""The CPU's context: host memory, and work that is run at once or recorded into a task table."""

import ctypes
import math
import platform
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import dtypes
from mila.backend.core import ALIGNMENT, Buffer, DeviceContext, Recording, SliceCopy, Spec, StridedCopy
from mila.backend.core.context import Work
from mila.backend.core.cores import usable_cores
from mila.backend.cpu.codegen.kernel import kernel
from mila.backend.cpu.codegen.vectors import LANES
from mila.backend.cpu.runtime import copies
from mila.backend.cpu.runtime.regions import RegionLaunch
from mila.backend.cpu.runtime.relocation import Address, Relocation
from mila.backend.cpu.runtime.team import HEADER, Team
from mila.backend.regions import Region

_SHORTEST_TASK = 2_000
"""In nanoseconds. Handing over less takes longer than doing it."""
_BALANCED_TASK = 25_000
_TASKS_PER_THREAD = 8


class _Table:
    """The phases since the recording's last call of Python."""

    def __init__(self, team: Team, relocation: Relocation | None) -> None:
        self._team, self._relocation, self.recording = team, relocation, Recording()
        self.words: list[int] = []
        self.parallel = False

    def array_of(self, numbers: Sequence[Any]) -> NDArray[np.int64]:
        array = np.array(numbers, "int64")
        if self._relocation:
            self._relocation.note(array, numbers)
        return array

    def seal(self) -> None:
        """Makes them one native call."""
        if self.words:
            self.recording.add_kernels(self._team.runner(self.array_of(self.words), self.parallel))
        self.words, self.parallel = [], False


class CpuContext(DeviceContext):
    device = "cpu"
    product_rows = 64
    block_launches, block_bytes = 48, 1 << 20
    launch_cost, instruction_cost = 1 << 13, 0.3

    def __init__(self, is_private: bool = False) -> None:
        self.threads, self.is_private = 1 if is_private else usable_cores(), is_private
        self._team = Team(self.threads)
        self._table: _Table | None = None
        super().__init__("cpu")

    def for_ranges(self, items: int, function: kernel, *arguments: Any, nanoseconds: float) -> None:
        """Enqueues `function(*arguments, first, last)` over ranges that cover `items`.

        `nanoseconds` is a rough guess at the time that one core would take for all of them.
        """
        if items:
            self.enqueue(items, *function.prepare(*arguments), arguments, nanoseconds)

    def enqueue(self, items: int, entry: int, words: list[int], arguments: object, nanoseconds: float) -> None:
        """`for_ranges`, for an entry point. `arguments` holds the buffers whose addresses are among the words."""
        if self._table is None:
            self.record(lambda: self.enqueue(items, entry, words, arguments, nanoseconds)).replay()
            return
        tasks = min(items, self.tasks_for(nanoseconds))
        self._table.words += [HEADER + len(words), entry, items, tasks, *words]
        self._table.recording.kept.append(arguments)
        self._table.parallel |= tasks > 1

    def launch_of(self, region: Region) -> RegionLaunch:
        return RegionLaunch(self, region)

    def call_python(self, function: Callable[[], None]) -> None:
        if self._table is None:
            function()
        else:
            self._table.seal()
            self._table.recording.add_call(function)

    def change_on_host(
        self, buffer: Buffer, change: Callable[[NDArray[Any]], None], enabled: Buffer | None = None
    ) -> None:
        array, is_enabled = self.as_array(buffer), enabled is None or self.as_array(enabled)
        self.call_python(lambda: change(array) if is_enabled else None)

    def tasks_for(self, nanoseconds: float) -> int:
        """Into how many tasks so much work is best divided."""
        if self.threads == 1 or nanoseconds < self.threads * _SHORTEST_TASK:
            return max(1, min(self.threads, int(nanoseconds // _SHORTEST_TASK)))
        return self.threads * max(1, min(_TASKS_PER_THREAD, int(nanoseconds // (self.threads * _BALANCED_TASK))))

    def keep_alive(self, *buffers: Any) -> None:
        """For buffers that a recorded kernel reaches through a table rather than as arguments."""
        if self._table is not None:
            self._table.recording.kept.append(buffers)

    def table_of(self, numbers: Sequence[Any]) -> Buffer:
        return self.adopt(np.array(numbers, "int64") if self._table is None else self._table.array_of(numbers))

    def for_any_buffers(self, enqueue: Work, specs: Sequence[Spec]) -> Work:
        relocation = Relocation()
        stand_ins = [Buffer(x.shape, x.dtype, self, Address.start_of(n), relocation) for n, x in enumerate(specs)]
        return partial(relocation.run, self.record(partial(enqueue, stand_ins), relocation))

    def record(self, enqueue: Callable[[], None], relocation: Relocation | None = None) -> Recording:
        with self.lock:
            outer, table = self._table, _Table(self._team, relocation)
            self._table = table
            try:
                enqueue()
            finally:
                self._table = outer
        table.seal()
        return table.recording

    def allocate(self, spec: Spec) -> Buffer:
        """A buffer's owner is an array of bytes, and the address of that."""
        array = np.empty(spec.nbytes + ALIGNMENT, "uint8")
        start = ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
        return Buffer(spec.shape, spec.dtype, self, start + -start % ALIGNMENT, (array, start))

    def adopt(self, array: NDArray[Any]) -> Buffer:
        if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
            return self.from_numpy(array)
        memory = array.reshape(-1).view("uint8"), array.__array_interface__["data"][0]
        return Buffer(array.shape, dtypes.standardize(array.dtype), self, memory[1], memory)

    def as_array(self, buffer: Buffer) -> NDArray[Any]:
        array, start = buffer.owner
        return np.ndarray(buffer.shape, dtypes.NUMPY[buffer.dtype], array, buffer.address - start)

    def upload(self, target: Buffer, array: NDArray[Any]) -> None:
        self.as_array(target)[...] = array

    def read(self, source: Buffer) -> NDArray[Any]:
        return self.as_array(source).copy()

    def clear(self, target: Buffer) -> None:
        self.for_ranges(target.nbytes, copies.clear_bytes, _as_bytes(target), nanoseconds=target.nbytes / 30)

    def copy(self, target: Buffer, source: Buffer) -> None:
        size = target.nbytes
        assert size <= source.nbytes
        if self._table is None:
            ctypes.memmove(target.address, source.address, size)
        else:
            self.for_ranges(size, copies.copy_run, _as_bytes(target), _as_bytes(source), nanoseconds=size / 20)

    def copy_strided(self, blocks: Sequence[StridedCopy]) -> None:
        for block in blocks:
            if size := math.prod(block.shape):
                walk = copies.describe_walk(block.shape, block.target_strides, block.source_strides)
                target = copies.as_bits(block.target).after(block.target_offset)
                source = copies.as_bits(block.source).after(block.source_offset)
                cost = size * (0.2 if walk[2:4] == [1, 1] else 1) + 10 * size / walk[1]
                self.for_ranges(size, copies.copy_strided, target, source, self.table_of(walk), nanoseconds=cost)

    def copy_slices(self, slices: Sequence[SliceCopy], turn: Buffer, count: int) -> None:
        nbytes = count * sum(each.nbytes for each in slices)
        arguments = self.table_of(slices), len(slices), turn, count
        self.for_ranges(copies.SHARES if nbytes else 0, copies.copy_slices, *arguments, nanoseconds=nbytes / 4)

    def synchronize(self) -> None:
        """Work has ended by the time it is enqueued or replayed."""

    def free_bytes(self) -> None:
        return None

    def describe(self) -> str:
        return f"{platform.machine()}, {LANES} floats a vector, threads: {self.threads}"

    def after_fork(self) -> None:
        super().after_fork()
        self._table = None
        self._team.after_fork()


def _as_bytes(buffer: Buffer) -> Buffer:
    return buffer.view(Spec((buffer.nbytes,), "uint8"))
