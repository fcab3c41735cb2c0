"""Worker processes that end with their trainer, and that behave as forked ones however they were started."""

import io
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

from mila.backend.policy import get_device
from mila.data.reach import reachable
from mila.defaults import defaults

_SECONDS_PER_LOOK = 0.2


def start(prepare: Callable[[], None], workers: int) -> Executor:
    """Each process first calls `prepare`."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    if multiprocessing.get_start_method() != "fork":
        prepare = _Inheritance(prepare)
    return ProcessPoolExecutor(workers, initializer=_begin, initargs=(prepare,))


class _Inheritance:
    """What a fork would have: the trainer's settings, and a function with the classes and globals of a notebook."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._settings, self._device = defaults, get_device()
        self._shared: list[object] = []
        """Locks, queues and the like, which only `multiprocessing` can send."""
        self._pickled = _sendable(self._dumps(function))

    def _dumps(self, function: Callable[[], None]) -> bytes:
        import cloudpickle

        shared = self._shared

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, item: object) -> int | None:
                if not type(item).__module__.startswith("multiprocessing."):
                    return None
                shared.append(item)
                return len(shared) - 1

        stream = io.BytesIO()
        try:
            Pickler(stream).dump(function)
        except (TypeError, RuntimeError, pickle.PicklingError) as error:
            raise TypeError(
                "Worker processes do not start by `fork` here, so each needs a copy of the dataset and of the globals "
                f"that it names: {error}. Make that object in `__getitem__`, or use `use_multiprocessing=False`."
            ) from error
        return stream.getvalue()

    def __call__(self) -> None:
        vars(defaults).update(vars(self._settings))
        os.environ["MILA_DEVICE"] = self._device  # `set_device` would open a GPU that most workers never use.

        class Unpickler(pickle.Unpickler):
            persistent_load = self._shared.__getitem__

        function = Unpickler(io.BytesIO(self._pickled)).load()
        for item in reachable(function):
            if isinstance(item, type) and item.__module__ == "__main__":
                setattr(sys.modules["__main__"], item.__name__, item)  # An error goes back by the name of its class.
        function()


def _sendable(pickled: bytes) -> Any:
    """In shared memory, since Python would wait for ever to pipe so much to a worker that fails to start."""
    import multiprocessing

    if multiprocessing.get_start_method() not in ("spawn", "forkserver"):
        return pickled  # Within a job of joblib's, workers start its way, which shares no memory.
    memory = multiprocessing.RawArray("c", len(pickled))
    memoryview(memory).cast("B")[:] = pickled
    return memory


def _begin(prepare: Callable[[], None]) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    prepare()


def _end_with_parent() -> None:
    """A trainer that is killed cannot end its workers.

    Its other children may keep the pipe open by which `is_alive` tells, so a new parent counts as a sign too.
    """
    from multiprocessing import parent_process

    trainer, parent = parent_process(), os.getppid()
    while trainer is not None and trainer.is_alive() and os.getppid() == parent:
        time.sleep(_SECONDS_PER_LOOK)
    os._exit(1)
