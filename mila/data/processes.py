"""Worker processes that end with their trainer, and that take classes defined in a notebook."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

_SECONDS_PER_LOOK = 0.2


def start(prepare: Callable[[], None], workers: int) -> Executor:
    """Each process first calls `prepare`."""
    from concurrent.futures import ProcessPoolExecutor

    return ProcessPoolExecutor(workers, initializer=_begin, initargs=(_ByValue(prepare),))


class _ByValue:
    """A forked process inherits the function. Any other gets it with the code of its classes."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    def __call__(self) -> None:
        self._function()

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return cloudpickle.loads, (cloudpickle.dumps(self._function),)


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
