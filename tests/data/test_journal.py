"""A resumed run gets the batches that it would have got, or notices that it does not."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import callbacks, layers
from mila.data import Dataset

EYE, ONE = np.eye(12, dtype="float32"), np.ones((1, 1), "float32")


def batch(row, noise=0.0):
    return EYE[[row]] * (1 + noise), ONE * (100 + row)


class OwnGenerator:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __iter__(self):
        return (batch(row, random.random()) for row in self.rng.permutation(12))


class Indexed(mila.utils.PyDataset):
    def __init__(self, seed):
        self.on_epoch_end()

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return batch(self.order[index], np.random.random())

    def on_epoch_end(self):
        self.order = np.random.permutation(12)


def sampler(seed):
    rng = np.random.default_rng(seed)
    while True:
        yield batch(rng.integers(12), np.random.random())


def ours(seed):
    return Dataset.range(12).shuffle(12).map(batch).shuffle(4).map(lambda x, y: (x * random.random(), y))


class Unruly(mila.utils.PyDataset):
    """Its order comes from nothing that a backup could hold."""

    def __init__(self, seed, shuffles=True):
        self.order = np.random.default_rng(seed * shuffles).permutation(12)
        self.noise = 0.0 if shuffles else seed / 1e6

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return batch(self.order[index], self.noise)


def run(make, seed, folder, kill_at=None, save_freq=5, loss="mse", **options):
    def kill(*_):
        if int(model.optimizer.iterations) == kill_at:
            raise KeyboardInterrupt

    mila.utils.set_random_seed(seed)
    model = mila.Sequential([mila.Input((12,)), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(mila.optimizers.SGD(0.1), loss)
    hooks = [callbacks.BackupAndRestore(folder, save_freq), callbacks.LambdaCallback(on_train_batch_begin=kill)]
    model.fit(make(seed), **{"epochs": 3, "verbose": 0, **options}, callbacks=hooks)
    return model.get_weights()[0]


@pytest.mark.parametrize("save_freq", ["epoch", 7, 12])
@pytest.mark.parametrize(
    "make, options",
    [
        (OwnGenerator, {}),
        (OwnGenerator, {"steps_per_epoch": 9}),
        (Indexed, {}),
        (ours, {}),
        (sampler, {"steps_per_epoch": 12}),
    ],
)
def test_random_batches_repeat_without_a_seed(make, options, save_freq, tmp_path):
    expected = run(make, 0, tmp_path / "b", None, save_freq, **options)
    with pytest.raises(KeyboardInterrupt):
        run(make, 0, tmp_path / "b", 23, save_freq, **options)
    assert_array_equal(run(make, 1, tmp_path / "b", None, save_freq, **options), expected)


def test_a_backup_leaves_the_order_as_it_is(tmp_path):
    mila.utils.set_random_seed(0)
    model = mila.Sequential([mila.Input((12,)), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(mila.optimizers.SGD(0.1), "mse")
    model.fit(ours(0), epochs=3, verbose=0)
    assert_array_equal(run(ours, 0, tmp_path / "b"), model.get_weights()[0])


@pytest.mark.parametrize("kill_at", [6, 22])
@pytest.mark.parametrize(
    "make, options",
    [
        (Unruly, {}),
        (lambda seed: [(x, y) for x, y in Unruly(seed)], {}),
        (lambda seed: itertools.cycle(Unruly(seed)), {"steps_per_epoch": 12}),
    ],
    ids=["dataset", "list", "generator"],
)
def test_an_epoch_in_another_order_is_redone(make, options, kill_at, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(make, 0, tmp_path / "b", kill_at, loss="mae", **options)
    with pytest.warns(UserWarning, match=f"epoch {kill_at // 12 + 1} starts over"):
        assert_allclose(run(make, 1, tmp_path / "b", loss="mae", **options), 0.3, rtol=1e-6)
    assert not (tmp_path / "b").exists()


def test_a_run_of_one_epoch_is_not_thrown_away_for_its_order(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(Unruly, 0, tmp_path, 6, epochs=1)
    with pytest.raises(ValueError, match="another order"):
        run(Unruly, 1, tmp_path, epochs=1)
    assert_array_equal(run(Unruly, 0, tmp_path, epochs=1), run(Unruly, 0, tmp_path, epochs=1))


def test_other_noise_in_the_same_order_resumes(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(lambda seed: Unruly(seed, False), 0, tmp_path, 6, loss="mae", epochs=1)
    assert_allclose(run(lambda seed: Unruly(seed, False), 1, tmp_path, loss="mae", epochs=1), 0.1, rtol=1e-4)
