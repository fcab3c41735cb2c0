import time

import numpy as np
import pytest

from mila.backend.cpu.codegen.kernel import kernel
from mila.backend.cpu.runtime.context import CpuContext


@kernel
def add_neighbours(out, x, size, first, last):
    for i in range(first, last):
        out[i] += x[(i + size // 2) % size] % 7 + 1


def context_with(threads, monkeypatch):
    monkeypatch.setenv("MILA_THREADS", str(threads))
    return CpuContext()


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_every_item_runs_once_and_phases_keep_their_order(threads, monkeypatch):
    context, size, rounds = context_with(threads, monkeypatch), 101, 300
    costs = [0, 5e3, 3e4, 1e9]
    buffers, expected = [context.from_numpy(np.zeros(size, "int64")) for _ in range(2)], np.zeros((2, size), "int64")

    def enqueue():
        for number, cost in enumerate(costs):
            context.for_ranges(
                size, add_neighbours, buffers[number % 2], buffers[1 - number % 2], size, nanoseconds=cost
            )

    context.record(enqueue).replay(rounds)
    for number in range(rounds * len(costs)):
        expected[number % 2] += np.roll(expected[1 - number % 2], -(size // 2)) % 7 + 1
    np.testing.assert_array_equal([context.read(buffer) for buffer in buffers], expected)


def test_idle_workers_go_to_sleep(monkeypatch):
    context = context_with(3, monkeypatch)
    context.clear(context.from_numpy(np.ones(1 << 22, "uint8")))
    alarms, deadline = context._team._alarms, time.monotonic() + 30
    while any(alarm.is_set() for alarm in alarms) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert [alarm.is_set() for alarm in alarms] == [False, False]
