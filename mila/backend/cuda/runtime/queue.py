"""A GPU's streams, and work that is launched on them at once or captured as a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cupy
from cupy.cuda import runtime

from mila.backend.core import Buffer, Recording, Spec
from mila.interrupts import uninterrupted

if TYPE_CHECKING:
    from mila.backend.cuda.runtime.context import CudaContext

Launch = Callable[[Any], object]
"""Puts work on the CuPy stream that it is given."""

_WORKSPACE_BYTES = 32 << 20
_COUNTERS = 1 << 16


class Lane:
    """A stream, with what two kernels that run side by side cannot share."""

    def __init__(self, context: CudaContext) -> None:
        self._context = context
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.counters = context.allocate(Spec((_COUNTERS,), "uint32"))
        """By which a kernel's blocks learn which of them ends last. They are zero between kernels."""
        runtime.deviceSynchronize()  # Other streams may still be writing to memory that the pool has taken back.
        runtime.memsetAsync(self.counters.address, 0, self.counters.nbytes, self.stream.ptr)

    @cached_property
    def workspace(self) -> Buffer:
        """For cuBLASLt."""
        return self._context.allocate(Spec((_WORKSPACE_BYTES,), "uint8"))


class _Stretch:
    """The launches between two calls of Python.

    Its first run is launch by launch, since libraries load and compile then, which a capture does not allow.
    """

    def __init__(self, context: CudaContext) -> None:
        self._context = context
        self.launches: list[Callable[[], object]] = []
        self.capturable = True
        self._has_run = False
        self._graph: Any = None

    def run(self, times: int) -> None:
        stream = self._context.activate()
        for _ in range(times):
            if self._graph is None and self._has_run and self.capturable:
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


class Queue:
    """Work goes to lane 0, unless it is inside `with lane(number)`."""

    def __init__(self, context: CudaContext) -> None:
        self._context = context
        self.main = self.current = Lane(context)
        self._lanes = {0: self.main}
        self._forks: set[int] = set()
        self._recording: Recording | None = None
        self._stretch = _Stretch(context)

    @property
    def is_recording(self) -> bool:
        return self._recording is not None

    def enqueue(self, launch: Launch, *, capturable: bool = True) -> None:
        """Runs `launch` on the current lane, now or in each replay. One that waits for the host is not capturable."""
        stream = self.current.stream
        if self._recording is None:
            self._context.activate()
            launch(stream)
        else:
            self._stretch.launches.append(lambda: launch(stream))
            self._stretch.capturable &= capturable

    def call_python(self, function: Callable[[], None]) -> None:
        if self._recording is None:
            function()
        else:
            self._seal(self._recording)
            self._recording.add_call(function)

    @contextmanager
    def lane(self, number: int) -> Iterator[None]:
        """Work enqueued in the block follows all earlier work, and runs beside later work until `join`."""
        if number not in self._lanes:
            self._lanes[number] = Lane(self._context)
        outer = self.current
        try:
            self.current = self._lanes[number]
            self._follow(outer)
            self._forks.add(number)
            yield
        finally:
            self.current = outer

    def join(self, *numbers: int) -> None:
        """Later work follows that of these lanes."""
        for number in self._forks.intersection(numbers):
            self._forks.remove(number)
            self._follow(self._lanes[number])

    def _follow(self, other: Lane) -> None:
        self.enqueue(lambda stream: stream.wait_event(other.stream.record(new_event())))

    def keep_alive(self, *buffers: Any) -> None:
        """A CUDA graph holds only addresses. Programs own their tensors' memory, but not the kernels' tables."""
        if self._recording is not None:
            self._recording.kept.append(buffers)

    def record(self, enqueue: Callable[[], None]) -> Recording:
        """A recording joins only its own lanes: a capture cannot wait for one that an error left forked."""
        outer, recording = (self._recording, self._stretch, self._forks, self.current), Recording()
        try:
            self._recording, self._stretch, self._forks = recording, _Stretch(self._context), set()
            enqueue()
            self._seal(recording)
        finally:
            self._recording, self._stretch, self._forks, self.current = outer
        return recording

    def _seal(self, recording: Recording) -> None:
        self.join(*self._forks)
        if self._stretch.launches:
            recording.add_kernels(self._stretch.run)
        self._stretch = _Stretch(self._context)


def new_event() -> Any:
    return cupy.cuda.Event(disable_timing=True)
