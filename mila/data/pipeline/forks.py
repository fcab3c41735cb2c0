"""Lets worker threads hand a function of mila's own to forked processes.

Pillow holds the GIL for so much of its work that more than three threads read photos no faster.
"""

import gc
import mmap
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila.backend.core import Spec
from mila.data.pipeline.pool import Pool, current_pool

Fill: TypeAlias = Callable[[NDArray[Any], NDArray[Any]], None]
"""Writes a row of its first argument for each index in its second, and changes nothing else."""

FEWEST_WORKERS, FEWEST_ELEMENTS = 4, 256
SECONDS_KEPT = 2
"""After a pass, processes wait so long for the next, since forking sixteen costs a third of a second."""


def forked(fill: Fill, largest: Spec, count: int, workers: int) -> Fill:
    """The same function, for indices below `count`. Only Linux can fork a process that has threads."""
    is_worth_it = sys.platform == "linux" and workers >= FEWEST_WORKERS and count >= FEWEST_ELEMENTS
    return _Children(fill, largest) if is_worth_it else fill


class _Children:
    """There are as many as threads have called it at once."""

    def __init__(self, fill: Fill, largest: Spec) -> None:
        self._fill, self._largest, self._parent, self._may_fork = fill, largest, os.getpid(), True
        self._idle: list[_Child] = []
        self._pools: set[Pool] = set()
        self._ending: threading.Timer | None = None

    def __call__(self, out: NDArray[Any], indices: NDArray[Any]) -> None:
        child = self._child(out, indices)
        if child is None:
            self._fill(out, indices)
        elif child.fills(out, indices):
            self._idle.append(child)
        else:
            child.end()
            self._fill(out, indices)  # A failure repeats here, with its traceback.

    def _child(self, out: NDArray[Any], indices: NDArray[Any]) -> "_Child | None":
        if (pool := current_pool()) is None or os.getpid() != self._parent:
            return None
        if pool not in self._pools:
            self._pools.add(pool)
            pool.after_closing.append(partial(self._release, pool))
        with suppress(IndexError):
            return self._idle.pop()
        # After one call a child finds all imported and compiled, and needs no lock that another thread may have held.
        self._fill(out[:1], indices[:1])
        try:
            return _Child(self._fill, self._largest) if self._may_fork else None
        except OSError:
            self._may_fork = False
            return None

    def _release(self, pool: Pool) -> None:
        self._pools.discard(pool)
        if self._ending is not None:
            self._ending.cancel()
        self._ending = threading.Timer(SECONDS_KEPT, self._end)
        self._ending.daemon = True
        with suppress(RuntimeError):  # Python is ending, and so will they.
            self._ending.start()

    def _end(self) -> None:
        with suppress(IndexError):
            while not self._pools:
                self._idle.pop().end()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Children, (self._fill, self._largest)


class _Child:
    def __init__(self, fill: Fill, largest: Spec) -> None:
        self._rows = np.ndarray(largest.shape, largest.dtype, mmap.mmap(-1, largest.nbytes))
        self._line, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_end:
            self._pid = os.fork()
            if not self._pid:
                _serve(fill, self._rows, far_end.fileno())

    def fills(self, out: NDArray[Any], indices: NDArray[Any]) -> bool:
        with suppress(OSError):
            self._line.send(indices.astype("int64").tobytes(), socket.MSG_NOSIGNAL)
            if self._line.recv(1):
                out[...] = self._rows[: len(out)]
                return True
        return False

    def end(self) -> None:
        with self._line, suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)  # Other forks may hold it open.
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


def _serve(fill: Fill, rows: NDArray[Any], line: int) -> NoReturn:
    """It ends when its line closes, as it does however the trainer ends. It runs none of the trainer's handlers."""
    try:
        gc.freeze()
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        os.dup2(line, 0)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        while message := os.read(0, 8 * len(rows)):
            fill(rows, np.frombuffer(message, "int64"))
            os.write(0, b".")
    finally:
        os._exit(0)
