import random

import numpy as np
import pytest

import mila
from mila import layers, utils


def test_windows_and_their_targets():
    dataset = utils.timeseries_dataset_from_array(range(9), range(10, 15), 3, sequence_stride=2, sampling_rate=2)
    ((windows, targets),) = dataset
    assert (windows.tolist(), targets.tolist()) == ([[0, 2, 4], [2, 4, 6], [4, 6, 8]], [10, 12, 14])
    with pytest.raises(ValueError, match="windows of 10 steps"):
        utils.timeseries_dataset_from_array(range(9), None, 10)


def test_fit_takes_a_dataset():
    series = np.sin(np.arange(200, dtype="float32") / 3)
    dataset = utils.timeseries_dataset_from_array(series, series[4:], 4, batch_size=32, shuffle=True)
    model = mila.Sequential([layers.Dense(1)])
    model.compile(mila.optimizers.Adam(0.05), "mse")
    assert model.fit(dataset, validation_data=dataset.take(2), epochs=15, verbose=0).history["val_loss"][-1] < 0.02


def test_a_seed_repeats_everything():
    def draws(seed):
        utils.set_random_seed(seed)
        shuffled = next(iter(utils.timeseries_dataset_from_array(np.arange(99), None, 1, shuffle=True)))
        weight = layers.Dense(1)(np.ones((1, 1), "float32"))
        return [random.random(), np.random.rand(), float(mila.random.normal(())), float(weight), shuffled.tolist()]

    assert draws(1) == draws(1)
    assert all(a != b for a, b in zip(draws(1), draws(2), strict=True))
