"""What every device offers: memory, a queue of work that can be recorded, and the fault flag."""

import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import dtypes
from mila.backend.core.buffer import Buffer, Spec
from mila.backend.core.faults import Fault
from mila.backend.core.recording import Recording
from mila.backend.core.strides import SliceCopy, StridedCopy

if TYPE_CHECKING:
    from mila.backend.regions import Region


Work: TypeAlias = Callable[[Sequence[Buffer]], None]


class Launch(Protocol):
    """The generated kernel of a region."""

    parts: int
    """Into how many its rows are best divided. Each part has column sums of its own."""
    scratch_bytes: int

    def prepare(self) -> None:
        """Starts compiling it, which `enqueue` would otherwise do."""

    def enqueue(
        self, outputs: Sequence[Buffer], inputs: Sequence[Buffer], parts: int, scratch: Buffer | None
    ) -> None: ...


class DeviceContext(ABC):
    """A device, its stream or threads, and its memory. Hold `lock` from enqueueing work until it is read back.

    `fault` holds a code and a value. A kernel that meets a bad value sets both unless they are set. While the code is
    not zero, programs change no variable. A fault belongs to the caller whose work met it: any object that stands for
    one call, by default the thread. Only that caller's `raise_fault` raises it, and others' work goes on.
    """

    device: ClassVar[str]
    is_asynchronous: ClassVar[bool] = False
    """Whether the host goes on while work runs, so that a look at `fault` makes it wait."""
    product_alignment: ClassVar[int] = 1
    """16-bit products run fastest when their width is a multiple of this."""
    product_rows: ClassVar[int]
    """From about so many rows on, a product no longer waits for its weights."""
    block_launches: ClassVar[int]
    block_bytes: ClassVar[int]
    """A loop records a block of turns, to share the cost of a replay: up to so many kernels and bytes of slices."""
    launch_cost: ClassVar[int]
    instruction_cost: ClassVar[float]
    """What one more kernel costs, and one more instruction on one element, in bytes of memory traffic."""
    largest_logits = 256 << 20
    """In bytes. A head that gives more runs in pieces."""
    is_private = False
    """It serves one thread's work aside from the model's, and holds no weights."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = threading.RLock()
        self.fault = self.from_numpy(np.zeros(2, "int64"))
        self._fault_codes: dict[Fault, int] = {}
        self._caller: object = None
        """Whose work has run since `fault` was last read."""
        self._undelivered: weakref.WeakKeyDictionary[object, ValueError] = weakref.WeakKeyDictionary()
        _contexts.add(self)

    @abstractmethod
    def allocate(self, spec: Spec) -> Buffer:
        """Uninitialised memory."""

    @abstractmethod
    def upload(self, target: Buffer, array: NDArray[Any]) -> None:
        """Copies in an array of the target's dtype and shape. The array may be changed once this returns."""

    @abstractmethod
    def read(self, source: Buffer) -> NDArray[Any]:
        """Waits for the work so far, and copies a buffer to the host."""

    @abstractmethod
    def as_array(self, buffer: Buffer) -> Any:
        """The buffer's own memory, as an array of the device's library. It waits for the work so far."""

    @abstractmethod
    def clear(self, target: Buffer) -> None:
        """Enqueues filling a buffer with zeros."""

    @abstractmethod
    def copy_strided(self, blocks: Sequence[StridedCopy]) -> None:
        """Enqueues strided copies, of one item size, whose targets do not overlap."""

    @abstractmethod
    def copy_slices(self, slices: Sequence[SliceCopy], turn: Buffer, count: int) -> None:
        """Enqueues the copies for `count` turns of a loop, from the one that the int64 `turn` holds by then."""

    @abstractmethod
    def table_of(self, numbers: Sequence[Any]) -> Buffer:
        """Constant int64 numbers for a kernel to read."""

    @abstractmethod
    def call_python(self, function: Callable[[], None]) -> None:
        """Enqueues a call, which may read, upload and replay. An exception in it ends the replay."""

    @abstractmethod
    def change_on_host(
        self, buffer: Buffer, change: Callable[[NDArray[Any]], None], enabled: Buffer | None = None
    ) -> None:
        """Enqueues a call that changes the buffer's values as an array, unless the boolean `enabled` is false."""

    @abstractmethod
    def launch_of(self, region: "Region") -> Launch: ...

    @abstractmethod
    def record(self, enqueue: Callable[[], None]) -> Recording:
        """Keeps the work that `enqueue` enqueues, without running it."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for the work so far."""

    @abstractmethod
    def free_bytes(self) -> int | None:
        """How much device memory is free, or None where the device works in the host's memory."""

    def for_any_buffers(self, enqueue: Work, specs: Sequence[Spec]) -> Work:
        """A function that does the same for buffers of these kinds, and that may cost less each time."""
        return enqueue

    def expect(self, arrays: Sequence[NDArray[Any]] | None) -> None:
        """These are uploaded next, so a device may fetch them beside its work. None says that no more will come."""
        return

    def side_by_side(self, main: Callable[[], None], aside: Callable[[], None]) -> None:
        """Enqueues two pieces of work that may run in any order, or at once."""
        aside()
        main()

    def time_each(self, steps: Sequence[Callable[[], None]], rounds: int) -> NDArray[Any]:
        """The median seconds that the work of each step takes, when all of them run in order, again and again."""
        recordings, times = [self.record(step) for step in steps], np.zeros((rounds + 1, len(steps)))
        for round_, number in np.ndindex(times.shape):
            start = time.perf_counter()
            recordings[number].replay()
            times[round_, number] = time.perf_counter() - start
        return np.median(times[1:], axis=0)

    def describe(self) -> str:
        """The hardware in a few words, for `python -m mila`."""
        return self.name

    def settings(self) -> tuple[Any, ...]:
        """The settings that built operations depend on."""
        return ()

    def supports(self, dtype: str) -> bool:
        """It also answers for `"tf32"` and `"float8"`, in which only products are computed."""
        return dtype != "tf32"

    @property
    def half(self) -> str:
        """The 16-bit float that suits it best."""
        return "bfloat16" if self.supports("bfloat16") else "float16"

    def require(self, dtype: str) -> None:
        if not self.supports(dtype):
            raise ValueError(
                f"{self.name} ({self.describe()}) cannot compute in {dtype}. Use {self.half} or float32, "
                f"as the policy `mixed_{self.half}` does."
            )

    def copy(self, target: Buffer, source: Buffer) -> None:
        """Enqueues a copy between buffers of one dtype and size."""
        self.copy_strided([StridedCopy((target.size,), target, 0, (1,), source, 0, (1,))])

    def null(self, dtype: str) -> Buffer:
        """What a kernel takes for an absent buffer of this dtype."""
        return Buffer((0,), dtype, self)

    def from_numpy(self, array: NDArray[Any]) -> Buffer:
        """New memory with a copy of the array."""
        buffer = self.allocate(Spec(array.shape, dtypes.standardize(array.dtype)))
        self.upload(buffer, array)
        return buffer

    def adopt(self, array: NDArray[Any]) -> Buffer:
        """A buffer for reading an array that will not change, without a copy where the device can do so."""
        return self.from_numpy(array)

    def read_all(self, sources: Sequence[Buffer]) -> list[NDArray[Any]]:
        """`read`, with one wait for all."""
        return list(map(self.read, sources))

    def download(self, source: Buffer) -> NDArray[Any]:
        """`read`, unless a kernel has reported a fault."""
        return self.download_all([source])[0]

    def download_all(self, sources: Sequence[Buffer], caller: object = None) -> list[NDArray[Any]]:
        with self.lock:
            self.work_for(caller)
            fault, *arrays = self.read_all([self.fault, *sources])
            error, self._caller = self._take_fault(fault), None
        if error:
            raise error
        return arrays

    def fault_code(self, fault: Fault) -> int:
        """The code by which a kernel asks for this error."""
        return self._fault_codes.setdefault(fault, len(self._fault_codes) + 1)

    def work_for(self, caller: object = None) -> None:
        """Precedes a caller's work. Sets aside the fault of the caller before, and raises one set aside for this."""
        caller = caller or threading.current_thread()
        if self._caller is not caller:
            if self._caller is not None and (error := self._take_fault(self.read(self.fault))):
                self._undelivered[self._caller] = error
            self._caller = None
            if self._undelivered and caller in self._undelivered:
                raise self._undelivered.pop(caller)
            self._caller = caller

    def raise_fault(self, caller: object = None) -> None:
        """Waits for the work so far, and raises the caller's fault if it has one."""
        self.download_all([], caller)

    def _take_fault(self, words: NDArray[Any]) -> ValueError | None:
        code, value = words.tolist()
        if not code:
            return None
        self.upload(self.fault, np.zeros(2, "int64"))
        fault: Fault = list(self._fault_codes)[code - 1]
        return fault.error(value)

    def after_fork(self) -> None:
        self.lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<DeviceContext {self.name}>"


_contexts: weakref.WeakSet[DeviceContext] = weakref.WeakSet()


def _renew_contexts() -> None:
    for context in _contexts:
        context.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_contexts)
