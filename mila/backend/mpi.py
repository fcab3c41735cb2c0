"""The ranks that `mpiexec` or `srun` has started."""

import atexit
import multiprocessing
import os
import sys
import time
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.backend import policy
from mila.backend.core import ranks
from mila.backend.core.ranks import Ranks, T

_OPEN_MPI = "OMPI_COMM_WORLD_SIZE"
_SIZES = _OPEN_MPI, "PMI_SIZE", "SLURM_STEP_NUM_TASKS"
"""Where launchers say how many processes they have started."""
_THREADS_OF_A_CORE = 2
_LONGEST_MESSAGE = 1 << 28
"""In elements, which older MPI libraries count in 32 bits."""
_LAST_WORDS_SECONDS = 0.2
"""How long the launcher gets to pass on an error before it is told to kill the job."""


@cache
def join() -> Ranks:
    """This job's ranks. Without a launcher there is one, and MPI is not loaded."""
    started = next((int(os.environ[name]) for name in _SIZES if name in os.environ), None)
    is_data_worker = multiprocessing.current_process().name != "MainProcess"
    if is_data_worker or (started is None and "PMIX_RANK" not in os.environ):
        return Ranks()
    if _OPEN_MPI in os.environ:  # mpi4py would prefer the MPICH of the `mpi` extra, which aborts under this launcher.
        os.environ.setdefault("MPI4PY_MPIABI", "openmpi")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"Training under a launcher needs mpi4py and that launcher's MPI library: {error}. Install the `mpi` extra "
            "and use its `mpiexec`, or put your own MPI's libraries on LD_LIBRARY_PATH."
        ) from error
    if started not in (None, MPI.COMM_WORLD.size):
        raise RuntimeError(
            f"The launcher started {started} processes, but {MPI.get_vendor()[0]} has joined {MPI.COMM_WORLD.size}. "
            "Use the `mpiexec` of the MPI that mpi4py loads, or give `srun` the matching `--mpi=pmi2` or `--mpi=pmix`."
        )
    return MpiRanks(MPI)


class MpiRanks(Ranks):
    is_launched = True

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._everyone = mpi, mpi.COMM_WORLD.Dup()
        self.rank, self.size = self._everyone.rank, self._everyone.size
        self._process = os.getpid()
        self._announcements: list[tuple[Any, NDArray[Any]]] = []
        sys.excepthook = lambda kind, error, trace: self._abort(error)
        atexit.register(self._leave)
        machine = self._everyone.Split_type(mpi.COMM_TYPE_SHARED)
        if _OPEN_MPI in os.environ and sys.platform == "linux":
            _take_up_idle_cores(machine.allgather(_own_cores()))
        ranks.on_same_cores = sum(not _own_cores().isdisjoint(other) for other in machine.allgather(_own_cores()))
        policy.take_turn_at_gpus(machine.rank)

    def least(self, what: str, value: int = 0) -> int:
        while (least := self._meet(what, value)) is None:
            pass
        return least

    def gather(self, what: str, value: T) -> list[T]:
        self.least(what)
        return list(self._everyone.allgather(value))

    def broadcast(self, array: NDArray[Any]) -> None:
        for part in _messages(array.reshape(-1).view("uint8")):
            self._everyone.Bcast(part)

    def sum(self, array: NDArray[Any]) -> None:
        for part in _messages(array.reshape(-1)):
            self._everyone.Allreduce(self._mpi.IN_PLACE, part)

    def sum_own_row(self, rows: NDArray[Any]) -> None:
        total = np.empty_like(rows[self.rank])
        self._everyone.Reduce_scatter_block(rows, total)
        rows[self.rank] = total

    def gather_rows(self, rows: NDArray[Any]) -> None:
        self._everyone.Allgather(self._mpi.IN_PLACE, rows.view(f"uint{8 * rows.itemsize}"))

    def await_first(self) -> None:
        if self.rank:
            self._meet("saving, which rank 0 must do too", 0)
        else:
            self._announcements = [sent for sent in self._announcements if not sent[0].Test()]
            self._announcements.append(self._post(0, 0, 0, is_announcement=True))

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self.size > 1:
                self._abort(error)
            raise

    def _post(self, *numbers: int, is_announcement: bool = False) -> tuple[Any, NDArray[Any]]:
        least = np.array([-is_announcement, *numbers], "int64")
        return self._everyone.Iallreduce(self._mpi.IN_PLACE, least, self._mpi.MIN), least

    def _meet(self, what: str, value: int) -> int | None:
        """The least value, or None if rank 0 has only announced that it has saved."""
        checksum = zlib.crc32(what.encode())
        request, least = self._post(checksum, -checksum, value)
        request.Wait()
        is_announcement, lowest, negated_highest, value = map(int, least)
        if is_announcement:
            return None
        if lowest != -negated_highest:
            places = self._everyone.allgather(what)
            found = "; ".join(f"rank {places.index(place)} is {place}" for place in dict.fromkeys(places))
            raise RuntimeError(
                f"The ranks have parted ways: {found}. Every rank must run the same `fit` and `evaluate` calls, with "
                "the same model and all of the data. If variables are sharded, all must also save, load and read them."
            )
        return value

    def _leave(self) -> None:
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            with self.together():
                self.least("exiting")
                self._mpi.Request.Waitall([request for request, _ in self._announcements])

    def _abort(self, error: BaseException) -> None:
        try:
            cause = "".join(traceback.format_exception(error))
            print(f"Rank {self.rank} of {self.size} failed, which ends the job.\n{cause}", file=sys.stderr, flush=True)
            sys.stdout.flush()
            time.sleep(_LAST_WORDS_SECONDS)
        finally:
            self._everyone.Abort(1)


def _own_cores() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else {0}


def _take_up_idle_cores(bindings: list[set[int]]) -> None:
    """Unasked, Open MPI binds each of one or two ranks to a single core, however many the job has."""
    of_the_launcher = os.sched_getaffinity(os.getppid())
    if max(map(len, bindings)) <= _THREADS_OF_A_CORE and set().union(*bindings) < of_the_launcher:
        os.sched_setaffinity(0, of_the_launcher)


def _messages(flat: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (flat[start : start + _LONGEST_MESSAGE] for start in range(0, flat.size, _LONGEST_MESSAGE))
