"""Faults and sums belong to the call, and an interrupted call leaves a model that works."""

import gc
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import mila
from mila import layers

ONES = np.ones((4, 1), "float32")


def constant(optimizer=None):
    model = mila.Sequential([mila.Input((1,)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(optimizer or mila.optimizers.SGD(0.0), "mae", metrics=["mse"])
    return model


def test_threads_in_evaluate_keep_their_sums_apart(device):
    model, turns = constant(), threading.Barrier(2)

    def evaluate(target):
        def batches():
            for _ in range(5):
                turns.wait(60)
                yield ONES, target * ONES

        return model.evaluate(batches(), verbose=0)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(evaluate, (1, 3))) == [[1, 1], [3, 9]]


def test_evaluating_in_a_callback_leaves_the_epochs_logs(device):
    model, scores = constant(), []

    def score(*_):
        scores.append(model.evaluate(ONES, 5 * ONES, verbose=0))

    hook = mila.callbacks.LambdaCallback(on_train_batch_end=score)
    history = model.fit(ONES, np.arange(4.0), batch_size=1, verbose=0, callbacks=[hook]).history
    assert history == {"loss": [1.5], "mse": [3.5]}
    assert scores == [[5, 25]] * 4


def test_another_call_neither_raises_nor_suffers_from_a_fault(device):
    model = mila.Sequential([mila.Input((1,), dtype="int32"), layers.Embedding(3, 1), layers.Flatten()])
    model.compile("sgd", "mse")
    healthy, losses = constant(mila.optimizers.Adam(0.5)), []

    def batches():
        for number in (1, 9, 1):
            yield np.full((4, 1), number), ONES
            losses.append(healthy.train_on_batch(ONES, 9 * ONES)[0])

    with pytest.raises(ValueError, match=r"got 9.*Step 2\b"):
        model.fit(batches(), verbose=0)
    assert losses == pytest.approx([9, 8, 7][: max(2, len(losses))], rel=1e-4)
    assert int(model.optimizer.iterations) == 1


def count_calls(action, interrupt_at=None):
    calls = 0

    def profile(frame, event, argument):
        nonlocal calls
        calls += event == "call"
        if event == "call" and calls == interrupt_at:
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        sys.setprofile(profile)
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, previous)
    return calls


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("earlier_steps", [0, 1], ids=["built", "captured"])
def test_ctrl_c_in_the_first_steps_leaves_a_model_that_trains(device, earlier_steps):
    def attempt(interrupt_at):
        model = constant(mila.optimizers.Adam(0.5))
        step = partial(model.train_on_batch, ONES, 9 * ONES)
        for _ in range(earlier_steps):
            step()
        calls = count_calls(step, interrupt_at)
        done = int(model.optimizer.iterations)
        assert [step()[0], step()[0]] == pytest.approx([9 - done, 8 - done], rel=1e-4), interrupt_at
        assert model.predict_on_batch(ONES)[0, 0] == pytest.approx(2 + done, rel=1e-4), interrupt_at
        return calls

    attempt(None)
    calls = attempt(None)
    anywhere, near_the_launch = np.random.default_rng(0).integers(1, calls, 40), range(calls, 0, -13)[:100]
    for place in (*anywhere, *near_the_launch):
        attempt(place)


def test_dropped_models_are_freed_as_new_ones_are_made(monkeypatch):
    monkeypatch.setattr("mila.graph.storage.COLLECTING_EVERY", 1 << 20)
    kernels = []
    gc.disable()
    try:
        for _ in range(4):
            model = mila.Sequential([mila.Input((1,)), layers.Dense(1 << 17)])
            model.predict_on_batch(ONES)
            kernels.append(weakref.ref(model.layers[0].kernel))
        assert kernels[0]() is None
        del model
        mila.backend.clear_session()
        assert [kernel() for kernel in kernels] == [None] * 4
    finally:
        gc.enable()
