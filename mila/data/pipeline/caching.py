"""Keeping a stage's elements, each from when it is first loaded."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mila.data.pipeline.chance import FIRST, Pass
from mila.data.pipeline.elements import copied
from mila.data.pipeline.loading import Stream
from mila.data.pipeline.pending import Pending
from mila.data.pipeline.pool import Load, Pool
from mila.data.pipeline.stage import Stage


class Cache:
    """In memory, or in a nameless file in `folder`. That goes with the cache, so no later run can find it stale."""

    def __init__(self, folder: Path | None) -> None:
        self._keep: Callable[[Any], Load] = _in_memory if folder is None else _File(folder).keep
        self._slots: list[_Slot] | None = None
        """Those of a pass that reached its end."""

    def read(self, parent: Stage, _: Pass) -> Stream[Pending]:
        """It always reads the first pass, so that a resumed run keeps the same elements."""
        if self._slots is not None:
            yield from self._slots
            return
        slots = []
        for pending in parent.read(FIRST):
            slots.append(_Slot(pending, self._keep))
            if len(slots) == parent.count:  # The reader may not ask for more.
                self._slots = slots
            yield slots[-1]
        self._slots = slots


class _Slot(Pending):
    __slots__ = ("_keep", "_kept", "_pending", "is_ordered", "tasks", "workers")

    def __init__(self, pending: Pending, keep: Callable[[Any], Load]) -> None:
        self._pending: Pending | None = pending
        self._keep, self.workers, self.tasks, self.is_ordered = keep, pending.workers, pending.tasks, pending.is_ordered

    def __call__(self) -> Any:
        return self._kept() if (pending := self._pending) is None else self._filled(pending)

    def start(self, pool: Pool) -> Load:
        return self if (pending := self._pending) is None else partial(self._filled, pending.start(pool))

    def _filled(self, load: Load) -> Any:
        self._kept = self._keep(load())
        self._pending, self.workers, self.tasks, self.is_ordered = None, 0, 1, False
        return self._kept()


def _in_memory(element: Any) -> Load:
    return partial(copied, element)


class _File:
    def __init__(self, folder: Path) -> None:
        self._file, self._lock = tempfile.TemporaryFile(dir=folder), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, element: Any) -> Load:
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            pickle.dump(element, self._file, pickle.HIGHEST_PROTOCOL)
        return partial(self._read, start)

    def _read(self, start: int) -> Any:
        with self._lock:
            self._file.seek(start)
            return pickle.load(self._file)
