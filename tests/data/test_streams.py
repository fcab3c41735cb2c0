"""A `Dataset` in `fit`, `evaluate` and `predict`."""

import itertools
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import callbacks, layers
from mila.data import Dataset
from mila.data.loader import Loader, open_source
from mila.data.shares import Seat

X = np.random.default_rng(0).normal(size=(40, 3)).astype("float32")
Y = X @ np.array([[1.0], [2.0], [3.0]], "float32")
ROWS = Dataset.from_tensor_slices((X, Y))


def linear(features=3):
    model = mila.Sequential([mila.Input((features,)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(mila.optimizers.SGD(0.02), "mse")
    return model


@pytest.mark.parametrize("features", [3, 50_000], ids=["small", "sent ahead"])
def test_a_dataset_trains_as_its_arrays_do(features, device):
    x = np.resize(X, (40, features)) / np.float32(features**0.5)
    expected, model = linear(features), linear(features)
    history = expected.fit(x, Y, 6, epochs=2, shuffle=False, validation_data=(x, Y), verbose=0).history
    dataset = Dataset.from_tensor_slices((x, Y)).map(lambda x, y: (x, y), 2).batch(6).prefetch(2)
    assert_allclose(
        model.fit(dataset, epochs=2, validation_data=dataset, verbose=0).history["val_loss"],
        history["val_loss"],
        rtol=1e-5,
    )
    assert_array_equal(model.get_weights()[0], expected.get_weights()[0])
    assert_allclose(model.evaluate(dataset, verbose=0), history["val_loss"][-1], rtol=1e-5)
    assert_array_equal(model.predict(dataset, verbose=0), expected.predict(x, 6, verbose=0))


def test_short_epochs_go_on_in_one_pass_and_no_worker_is_left():
    made, once = [], itertools.count()
    dataset = Dataset.from_generator(lambda: (made.append(n) or (X[:2], Y[:2]) for n in once))
    model = linear()
    model.fit(dataset, epochs=3, steps_per_epoch=4, verbose=0)
    assert made == list(range(12))
    endless = ROWS.map(lambda x, y: (x, y), 2).batch(4).repeat().prefetch(2)
    model.fit(endless, steps_per_epoch=2, validation_data=endless, validation_steps=1, verbose=0)
    assert len(model.predict(endless, steps=3, verbose=0)) == 12 and model.evaluate(endless, steps=1, verbose=0)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("mila-data")]


@pytest.mark.parametrize(
    "dataset, message",
    [(ROWS.batch(4).repeat(), "how many steps"), (ROWS.take(0), "no batches"), (ROWS, "whole batches")],
)
def test_refusals(dataset, message):
    with pytest.raises(ValueError, match=message):
        linear().fit(dataset, verbose=0)


def test_a_seeded_shuffle_repeats_in_fit_without_a_global_seed():
    def trained():
        model = linear()
        model.fit(ROWS.shuffle(40, seed=1).batch(4), epochs=2, verbose=0)
        return model.get_weights()[0]

    assert_array_equal(trained(), trained())


def noisy(x, y):
    return x + mila.random.normal((3,)), y


def sampled():
    for row in np.random.permutation(40):
        yield X[row], Y[row]


PIPELINES = {
    "shuffled": lambda: ROWS.shuffle(9).map(noisy, 3).batch(4).prefetch(2),
    "layer": lambda: ROWS.batch(4).map(lambda x, y, noise=layers.GaussianNoise(1.0): (noise(x, training=True), y)),  # noqa: B008
    "numpy": lambda: ROWS.shuffle(40).map(lambda x, y: (x * np.random.random(), y), 3).batch(4).prefetch(2),
    "generator": lambda: Dataset.from_generator(sampled).shuffle(7).map(noisy, 2).batch(4).prefetch(2),
    "filtered": lambda: ROWS.repeat(2).shuffle(9).filter(lambda x, y: mila.random.uniform(()) < 0.7).batch(4),
    "split": lambda: ROWS.repeat(2).shuffle(80).skip(40).shuffle(5).batch(4),
    "cached": lambda: ROWS.map(noisy).cache().shuffle(9).batch(4),
    "nested": lambda: (
        ROWS.batch(8).interleave(lambda *x: Dataset.from_tensor_slices(x).shuffle(8).map(noisy), 2).batch(4)
    ),
}


def run(dataset, folder, kill_at=None, **options):
    def kill(*_):
        if int(model.optimizer.iterations) == kill_at:
            raise KeyboardInterrupt

    model = linear()
    hooks = [callbacks.BackupAndRestore(folder, 7), callbacks.LambdaCallback(on_train_batch_begin=kill)]
    model.fit(dataset, epochs=3, verbose=0, callbacks=hooks, **options)
    return model.get_weights()[0]


@pytest.mark.parametrize("endless", [False, True])
@pytest.mark.parametrize("kind", PIPELINES)
def test_a_killed_run_resumes_to_the_bit_under_another_seed(kind, endless, tmp_path):
    def attempt(seed, kill_at=None):
        mila.utils.set_random_seed(seed)
        dataset = PIPELINES[kind]()
        options = {"steps_per_epoch": 9} if endless else {}
        return run(dataset.repeat() if endless else dataset, tmp_path, kill_at, validation_data=dataset, **options)

    expected = attempt(0)
    for seed, kill_at in ((0, 16), (1, 23)):
        with pytest.raises(KeyboardInterrupt):
            attempt(seed, kill_at)
    assert_array_equal(attempt(2), expected)


def test_a_resume_loads_only_the_last_few_batches_again(tmp_path):
    loads = []
    dataset = ROWS.repeat(10).shuffle(99).map(lambda x, y: loads.append(x) or (x, y)).batch(2)
    with pytest.raises(KeyboardInterrupt):
        run(dataset, tmp_path, 596)
    loads.clear()
    run(dataset, tmp_path)
    assert len(loads) == 2 * (1 + 8 + 5)


@pytest.mark.parametrize("kind", [*PIPELINES, "tokens"])
def test_the_ranks_rows_are_the_whole_batch(kind):
    def batches(seat):
        mila.utils.set_random_seed(0)
        data = mila.utils.TokenDataset(np.arange(99), 3, 4) if kind == "tokens" else PIPELINES[kind]()
        loader = Loader(open_source(data, shuffle=True), None)
        loader.source.seat = seat
        return [batch.data[0][: 0 if batch.share and not batch.share.weight else None] for batch in loader.epoch(int)]

    parts = zip(*(batches(Seat(rank, 3)) for rank in range(3)), strict=True)
    np.testing.assert_equal(list(map(np.concatenate, parts)), batches(None))


def test_a_rank_loads_only_its_rows():
    loads = []
    loader = Loader(open_source(Dataset.range(16).map(lambda x: loads.append(x) or x).batch(4).prefetch(2)), None)
    loader.source.seat = Seat(1, 2)
    assert [batch.data.tolist() for batch in loader.epoch(int)] == [[2, 3], [6, 7], [10, 11], [14, 15]]
    assert loads == [0, 1, 2, 3, 6, 7, 10, 11, 14, 15]
