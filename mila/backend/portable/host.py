"""A Python function, between two parts of a recording."""

import threading
from functools import partial
from typing import Any

import numpy as np

from mila import dtypes
from mila.backend.contracts.custom import HostCall, HostFunction
from mila.backend.core import Buffer, DeviceContext, Operation, Spec


class HostOp(Operation[DeviceContext]):
    def build(self, *inputs: Spec, function: HostFunction, **settings: Any) -> None:
        self.compute, self.count = partial(function.compute, **settings), len(inputs)

    def forward(self, *buffers: Buffer) -> None:
        self.context.call_python(partial(self._run, buffers[: -self.count], buffers[-self.count :]))

    def _run(self, outputs: tuple[Buffer, ...], inputs: tuple[Buffer, ...]) -> None:
        with np.errstate(all="ignore"):
            for output, result in zip(outputs, self.compute(*map(self.context.read, inputs)), strict=True):
                self.context.upload(output, np.asarray(result, dtypes.NUMPY[output.dtype], order="C"))


class NumpyFunction(Operation[DeviceContext]):
    def build(self, *inputs: Spec | None, call: HostCall) -> None:
        self.call = call

    def forward(self, *buffers: Any) -> None:
        count = len(self.call.results)
        outputs, (_token, _previous, enabled, *inputs) = buffers[:count], buffers[count:]
        self.context.call_python(partial(self._run, outputs, enabled, inputs))

    def _run(self, outputs: tuple[Buffer, ...], enabled: Buffer | None, inputs: list[Buffer]) -> None:
        context, lock = self.context, self.context.lock
        if context.read(context.fault)[0] or (enabled is not None and not context.read(enabled)):
            for output in outputs:
                context.clear(output)
            return
        arrays = [context.read(x) for x in inputs]
        try:
            context.lock = _ClosedLock(lock, self.call.name)  # type: ignore[assignment]
            results = self.call.function(*arrays)
        finally:
            context.lock = lock
        for output, result in zip(outputs, results, strict=True):
            context.upload(output, result)


class _ClosedLock:
    """Keeps the thread that holds a device's lock from taking it again, for work that would spoil the paused step."""

    def __init__(self, lock: Any, name: str) -> None:
        self._lock, self._name, self._holder = lock, name, threading.current_thread()

    def __enter__(self) -> None:
        if threading.current_thread() is self._holder:
            raise RuntimeError(
                f"`{self._name}` runs in the middle of a step, so it cannot use mila's ops, tensors or models. Use "
                "NumPy in it, and pass tensors and variables to `numpy_function` as inputs."
            )
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
