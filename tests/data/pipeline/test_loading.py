"""Which thread loads what, how far ahead, and what is left when reading ends."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import pytest

import mila
from mila import ops
from mila.data import Dataset

PATIENCE = 60


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("mila-data")]


def settled(items):
    """Its length once that has stopped growing."""
    while (length := len(items)) != (time.sleep(0.05) or len(items)):
        pass
    return length


THROUGH = {
    "elements": lambda data: data,
    "batches": lambda data: data.batch(4),
    "ordered map": lambda data: data.map(abs).batch(4),
    "map of batches": lambda data: data.batch(4).map(abs, 2).prefetch(1),
    "padded": lambda data: data.padded_batch(4),
    "filter": lambda data: data.filter(lambda x: True).batch(2).prefetch(1),
    "zip": lambda data: Dataset.zip(data, Dataset.range(99)),
    "interleave": lambda data: Dataset.range(1).interleave(lambda _: data.filter(lambda x: True), 2, 1, 2),
    "cache": lambda data: data.cache(),
    "noise": lambda data: data.map(lambda x: x + 0 * np.random.random()).batch(4),
}


@pytest.mark.parametrize("through", THROUGH)
def test_parallel_calls_overlap_up_to_their_number(through):
    meeting, running, most = threading.Barrier(4, timeout=PATIENCE), [], []

    def load(x):
        running.append(x)
        meeting.wait()
        most.append(len(running))
        meeting.wait()
        running.pop()
        return x

    assert len(list(THROUGH[through](Dataset.range(16).map(load, 4)))) >= 4
    assert set(most) == {4} and not workers()


def test_a_function_without_parallel_calls_gets_its_elements_in_order_on_the_readers_thread():
    calls = []
    dataset = Dataset.range(40).map(abs, 4).map(lambda x: calls.append((x, threading.current_thread())) or x)
    assert np.concatenate(list(dataset.map(abs, 3).batch(8))).tolist() == list(range(40))
    assert calls == [(number, threading.current_thread()) for number in range(40)]


@pytest.mark.parametrize(
    "build, expected",
    [
        (lambda data: data.map(abs), 1),
        (lambda data: data.prefetch(5), 6),
        (lambda data: data.map(abs, 3), 5),
        (lambda data: data.map(abs, 3).batch(10), 30),
        (lambda data: data.batch(10).prefetch(2), 30),
        (lambda data: data.shuffle(7), 7),
        (lambda data: data.take(2).prefetch(9), 2),
    ],
)
def test_it_reads_as_far_ahead_as_its_buffers_say(build, expected):
    made = []
    elements = iter(build(Dataset.from_generator(lambda: (made.append(n) or n for n in itertools.count()))))
    next(elements)
    assert settled(made) == expected
    del elements
    assert not workers()


def test_shuffling_and_skipping_load_nothing():
    loads = []
    dataset = Dataset.range(10_000).map(lambda x: loads.append(x) or x).shuffle(10_000).batch(4).repeat().skip(3000)
    assert next(iter(dataset)).tolist() == loads


@pytest.mark.parametrize("through", THROUGH)
@pytest.mark.parametrize("error", [OSError, StopIteration])
def test_an_error_comes_in_its_turn_with_its_traceback_and_leaves_no_worker(through, error):
    def read_photo(x):
        if x == 9:
            raise error
        return x

    got = []
    with pytest.raises(RuntimeError if error is StopIteration else error) as raised:
        got += THROUGH[through](Dataset.range(99).map(read_photo, 3))
    assert "read_photo" in "".join(traceback.format_exception(raised.value))
    assert sum(np.size(mila.tree.flatten(element)[0]) for element in got) in (8, 9) and not workers()


def test_leaving_early_does_not_wait_for_an_endless_search():
    elements = iter(Dataset.from_generator(itertools.count).filter(lambda x: x == 0).prefetch(2))
    assert next(elements) == 0
    elements.close()
    assert not workers()


def test_a_workers_ops_do_not_wait_for_the_models_device(device):
    total = mila.jit(ops.sum)
    dataset = Dataset.range(4).map(lambda x: total(ops.ones((300, 300)) * x), 2)
    mila.backend.policy.get_context().lock.acquire()
    try:
        reader = threading.Thread(target=lambda: results.extend(dataset), daemon=True)
        results = []
        reader.start()
        reader.join(PATIENCE)
    finally:
        mila.backend.policy.get_context().lock.release()
    assert results == [0, 90_000, 180_000, 270_000]


@pytest.mark.skipif(sys.platform == "win32", reason="On Windows, no process ends by a signal")
@pytest.mark.parametrize("way", ["SIGINT", "SIGTERM"])
def test_a_signal_ends_a_fit_and_its_workers(way):
    code = """if True:
        import os, time, numpy as np, mila
        def load(x):
            time.sleep(0.05)
            if x == 20:
                os.write(1, b"x")
            return np.ones(1), 1.0
        model = mila.Sequential([mila.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(mila.data.Dataset.range(10**6).map(load, 3).batch(4).prefetch(10**3), verbose=0)
    """
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"MILA_DEVICE": "cpu"}}
    with subprocess.Popen([sys.executable, "-c", code], **options) as trainer:
        try:
            assert trainer.stdout.read(1) == b"x"
            trainer.send_signal(getattr(signal, way))
            assert trainer.wait(PATIENCE) == -getattr(signal, way)
        finally:
            trainer.kill()
