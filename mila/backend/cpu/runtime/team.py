"""The task table, and the threads that run it.

A table is a row of phases, each `[length, entry point, items, tasks, *words]`. The calling thread leads: it announces a
phase, and every thread runs the tasks of its own share, which keeps rows on one core from phase to phase, and then
takes from the others' shares. The leader waits only for tasks that have begun, so a worker that is asleep or has lost
its core holds nothing up. Workers spin while a table runs and for a moment after, and then sleep.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.backend.cpu.codegen.kernel import helper, kernel, subroutine
from mila.backend.cpu.codegen.pointers import (
    Ints,
    address_of,
    atomic_add,
    atomic_read,
    atomic_write,
    call,
    compare_and_swap,
    pointer_to,
)

_LENGTH, _ENTRY, _ITEMS, _TASKS, HEADER = range(5)

# The shared state. What different threads write lies on different cache lines.
_LINE = 16
_ANNOUNCEMENT, _PHASE, _RUNNING, _THREADS, _YIELD = range(5)
_FINISHED, _SHARES = _LINE, 2 * _LINE
_TASK_BITS = 16
_TASK_MASK = (1 << _TASK_BITS) - 1
_SPINS_BEFORE_YIELDING = 1 << 12
_YIELDS_BEFORE_SLEEPING = 1 << 7

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


@subroutine
def _take_tasks(state: Ints, announcement: int, thread: int) -> None:
    """A share's counter carries the number of the phase, so a thread that comes late can claim nothing."""
    tasks, threads, finished = announcement & _TASK_MASK, state[_THREADS], 0
    stamp = announcement - tasks
    for step in range(threads):
        share = (thread + step) % threads
        start, stop = (share * tasks + threads - 1) // threads, ((share + 1) * tasks + threads - 1) // threads
        while True:
            counter = atomic_read(state, _SHARES + share * _LINE)
            taken = max(counter - stamp, 0)
            if start + taken >= stop:
                break
            if compare_and_swap(state, _SHARES + share * _LINE, counter, stamp + taken + 1):
                phase, task = pointer_to("int64", state[_PHASE]), start + taken
                items = phase[_ITEMS]
                call(phase[_ENTRY], phase + HEADER, task * items // tasks, (task + 1) * items // tasks, thread)
                finished += 1
    if finished:
        atomic_add(state, _FINISHED, finished)


@helper
def _idle(state: Ints, spins: int) -> None:
    if spins % _SPINS_BEFORE_YIELDING == 0:
        call(state[_YIELD], state, 0, 0, 0)


@kernel
def _lead(state_address: int, table_address: int, words: int, times: int) -> None:
    state, table = pointer_to("int64", state_address), pointer_to("int64", table_address)
    atomic_write(state, _RUNNING, 1)
    for _ in range(times):
        position = 0
        while position < words:
            phase = table + position
            position += phase[_LENGTH]
            if phase[_TASKS] == 1:
                call(phase[_ENTRY], phase + HEADER, 0, phase[_ITEMS], 0)
                continue
            announcement = (state[_ANNOUNCEMENT] | _TASK_MASK) + 1 + phase[_TASKS]
            goal, spins = atomic_read(state, _FINISHED) + phase[_TASKS], 0
            state[_PHASE] = address_of(phase)
            atomic_write(state, _ANNOUNCEMENT, announcement)
            _take_tasks(state, announcement, 0)
            while atomic_read(state, _FINISHED) < goal:
                spins += 1
                _idle(state, spins)
    atomic_write(state, _RUNNING, 0)


@kernel
def _follow(state_address: int, thread: int) -> None:
    state, seen, spins = pointer_to("int64", state_address), 0, 0
    while spins < _SPINS_BEFORE_YIELDING * _YIELDS_BEFORE_SLEEPING or atomic_read(state, _RUNNING):
        announcement = atomic_read(state, _ANNOUNCEMENT)
        spins += 1
        if announcement != seen:
            _take_tasks(state, announcement, thread)
            seen, spins = announcement, 0
        else:
            _idle(state, spins)


class Team:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        memory = np.zeros(_SHARES + (threads + 1) * _LINE, "int64")
        self._state = memory[-memory.ctypes.data // 8 % _LINE :]
        self._state[[_THREADS, _YIELD]] = threads, _yield_address()
        self._words = np.array([self._state.ctypes.data], "int64")
        self._address = self._words.ctypes.data
        self._lead = _Entry(_lead.prepare(0)[0])
        self._alarms: list[threading.Event] = []

    def runner(self, table: NDArray[Any], parallel: bool) -> Callable[[int], None]:
        """A function that runs the table so many times, without the GIL."""
        address, words = table.ctypes.data, len(table)

        def run(times: int, _kept_alive: object = table) -> None:
            if parallel:
                self._wake()
            self._lead(self._address, address, words, times)

        return run

    def _wake(self) -> None:
        while len(self._alarms) < self._threads - 1:
            follow, alarm = _Entry(_follow.prepare(0)[0]), threading.Event()
            self._alarms.append(alarm)
            threading.Thread(target=self._work, args=(follow, alarm, len(self._alarms)), daemon=True).start()
        for alarm in self._alarms:
            if not alarm.is_set():
                alarm.set()

    def _work(self, follow: Any, alarm: threading.Event, thread: int) -> None:
        while alarm.wait():
            follow(self._address, thread, 0, 0)
            alarm.clear()
            if self._state[_RUNNING]:
                alarm.set()

    def after_fork(self) -> None:
        """A forked child has none of the workers."""
        self._alarms = []
        self._state[[_RUNNING, _FINISHED]] = 0


def _yield_address() -> int:
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value or 0
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
