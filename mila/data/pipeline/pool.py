"""The workers of one reading."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from typing import Any, TypeAlias

from mila.backend.core.cores import usable_cores

Load: TypeAlias = Callable[[], Any]
"""Gives an element, and may wait for it."""
_MOST_WORKERS = 32
"""More would only hold more memory, since one thread hands on all that they load."""


class _Worker(threading.local):
    pool: "Pool | None" = None


_worker = _Worker()


class Pool:
    """Workers start when they are first needed. A task may wait for an earlier one, since tasks begin in order."""

    def __init__(self, open_executor: Callable[[int], Executor] | None = None) -> None:
        self._open_executor = open_executor
        self._executors: dict[int, Executor] = {}
        self.after_closing: list[Callable[[], None]] = []
        self.is_closed = False

    def submit(self, workers: int, load: Load) -> Load:
        if workers not in self._executors:
            self._executors[workers] = (self._open_executor or self._threads)(workers)
        return self._executors[workers].submit(load).result

    def close(self) -> None:
        """Each worker ends after the element that it is at."""
        self.is_closed = True
        for executor in self._executors.values():
            executor.shutdown(cancel_futures=True)
        while self.after_closing:
            self.after_closing.pop()()

    def _threads(self, workers: int) -> Executor:
        return ThreadPoolExecutor(workers, "mila-data", self._join, (contextvars.copy_context(),))

    def _join(self, context: contextvars.Context) -> None:
        _worker.pool = self
        for variable, value in context.items():
            variable.set(value)


def workers_for_all_cores() -> int:
    return min(usable_cores(), _MOST_WORKERS)


def current_pool() -> Pool | None:
    return _worker.pool


def end_if_unwanted() -> None:
    if _worker.pool is not None and _worker.pool.is_closed:
        raise CancelledError
