"""What a run of days meets: many calls and models, other processes, Ctrl-C, depth, and the end of memory."""

import copy
import cProfile
import gc
import multiprocessing
import pstats
import signal
import threading
import tracemalloc
from functools import partial

import numpy as np
import pytest

import mila
from mila import layers


def retained_bytes(work, warm_up, repeats):
    tracemalloc.start()
    try:
        sizes = []
        for numbers in (range(warm_up), range(warm_up, warm_up + repeats)):
            for number in numbers:
                work(number)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return sizes[1] - sizes[0]


@pytest.mark.parametrize("kind, warm_up, repeats", [("calls", 5, 500), ("shapes", 600, 100), ("models", 3, 12)])
def test_memory_stays_flat(kind, warm_up, repeats, classifier, data, monkeypatch):
    """The compiler's bounded caches take about 500 shapes to fill, and to drop what earlier tests left there."""
    monkeypatch.setattr("mila.compiler.function.MOST_PROGRAMS", 16)
    model = classifier()
    work = {
        "calls": lambda _: (model.train_on_batch(*data), model.predict(data[0][:1])),
        "shapes": lambda number: model.predict_on_batch(np.ones((1 + number, 4), "float32")),
        "models": lambda _: classifier().fit(*data, batch_size=70, verbose=0),
    }[kind]
    work(0)
    assert retained_bytes(work, warm_up, repeats) < 100_000


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_another_process_trains_on_alike(method, classifier, data):
    with mila.device("cpu"):
        model = classifier()
        model.train_on_batch(*data)
        step = partial(mila.Model.train_on_batch, model, *data)
        with multiprocessing.get_context(method).Pool(1, mila.set_device, ("cpu",)) as pool:
            assert pool.apply_async(step).get(timeout=300) == step()


def test_ctrl_c_leaves_the_weights_of_a_whole_step(device, classifier, data):
    x, y = (array[:8] for array in data)
    model = classifier()
    model.fit(x, y, verbose=0)
    twin, options = copy.deepcopy(model), {"batch_size": 8, "shuffle": False, "verbose": 0}
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    start = mila.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: epoch or timer.start())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(np.tile(x, (500, 1)), np.tile(y, 500), epochs=10**6, callbacks=[start], **options)
    finally:
        signal.signal(signal.SIGINT, previous)
    steps = int(model.optimizer.iterations) - 1
    twin.fit(np.tile(x, (steps, 1)), np.tile(y, steps), **options)
    np.testing.assert_equal(model.get_weights(), twin.get_weights())


def test_a_step_too_large_says_what_it_needs_and_leaves_the_model_usable(device):
    source = mila.Input((None, 1))
    x = layers.Dense(1)(source)
    model = mila.Model(source, mila.ops.softmax(x @ x.swapaxes(1, 2)) @ x)
    model.compile("sgd", "mse")
    huge, small = np.ones((64, 1 << 21, 1), "uint8"), np.ones((2, 3, 1))
    with pytest.raises(MemoryError, match=r"needs [\d.]+ GiB.*`batch_size`"):
        model.train_on_batch(huge, huge)
    assert model.train_on_batch(small, small) > model.train_on_batch(small, small)


def test_a_thousand_layers_train_and_the_program_grows_in_proportion():
    def nodes(depth):
        model = mila.Sequential([layers.Dense(2, kernel_initializer="identity") for _ in range(depth)])
        model.compile(mila.optimizers.SGD(1e-5), "mse")
        x, y = np.ones((1, 2), "float32"), np.zeros((1, 2), "float32")
        assert model.train_on_batch(x, y) == 1 > model.train_on_batch(x, y)
        return len(model._train_program(x, y)[0].program.graph.nodes)

    assert nodes(1000) <= 10 * nodes(100)


def test_compiling_takes_calls_in_proportion_to_depth():
    def calls(depth):
        model = mila.Sequential([layers.Dense(2, "tanh") for _ in range(depth)])
        model.compile("adam", "mse")
        with cProfile.Profile() as profile:
            model.train_on_batch(np.ones((1, 2)), np.ones((1, 2)))
        return pstats.Stats(profile).total_calls

    calls(20)
    assert calls(160) < 4.2 * calls(40)
