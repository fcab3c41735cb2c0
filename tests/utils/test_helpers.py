import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import layers, ops, preprocessing, utils


def test_a_seed_repeats_everything():
    def draws(seed):
        utils.set_random_seed(seed)
        shuffled = next(iter(utils.timeseries_dataset_from_array(np.arange(99), None, 1, shuffle=True)))
        weight = layers.Dense(1)(np.ones((1, 1), "float32"))
        return [random.random(), np.random.rand(), float(mila.random.normal(())), float(weight), shuffled.tolist()]

    assert draws(1) == draws(1)
    assert all(a != b for a, b in zip(draws(1), draws(2), strict=True))


def test_to_categorical():
    for labels in ([[2], [0]], ops.convert_to_tensor([2, 0])):
        assert_array_equal(utils.to_categorical(labels), [[0, 0, 1], [1, 0, 0]])
    for label in (-1, 3):
        with pytest.raises(ValueError, match=f"label {label}"):
            utils.to_categorical([label], 3)


def test_pad_sequences():
    assert preprocessing.sequence.pad_sequences([[1, 2, 3], [4], []], 2).tolist() == [[2, 3], [0, 4], [0, 0]]
    assert utils.pad_sequences([["long"], []], dtype=str, value="-").tolist() == [["long"], ["-"]]
    with pytest.raises(ValueError, match="list of sequences"):
        utils.pad_sequences([1, 2])


def test_windows_and_their_targets():
    dataset = utils.timeseries_dataset_from_array(range(9), range(10, 15), 3, sequence_stride=2, sampling_rate=2)
    ((windows, targets),) = dataset
    assert (windows.tolist(), targets.tolist()) == ([[0, 2, 4], [2, 4, 6], [4, 6, 8]], [10, 12, 14])
    with pytest.raises(ValueError, match="windows of 10 steps"):
        utils.timeseries_dataset_from_array(range(9), None, 10)


def test_dataset_methods():
    left, right = utils.split_dataset((np.arange(10), -np.arange(10)), right_size=0.3)
    assert [x for x, _ in right] == [7, 8, 9]
    calls = []
    dataset = left.skip(1).take(5).map(lambda x, y: calls.append(x) or x - y).cache().batch(2).prefetch(1)
    for _ in range(2):
        assert [batch.tolist() for batch in dataset] == [[2, 4], [6, 8], [10]]
    assert (len(dataset), len(calls)) == (3, 5)
    assert [[b.tolist() for b in part] for part in utils.split_dataset(dataset, 3)] == [[[2, 4], [6]], [[8, 10]]]
    shuffled = [x for x, _ in left.shuffle(3, seed=0)]
    assert shuffled != sorted(shuffled) == list(range(7))
    with pytest.raises(ValueError, match="from 7 samples"):
        utils.split_dataset(left, 5, 5)


def test_fit_takes_a_dataset():
    series = np.sin(np.arange(200, dtype="float32") / 3)
    dataset = utils.timeseries_dataset_from_array(series, series[4:], 4, batch_size=32, shuffle=True)
    model = mila.Sequential([layers.Dense(1)])
    model.compile(mila.optimizers.Adam(0.05), "mse")
    assert model.fit(dataset, validation_data=dataset.take(2), epochs=15, verbose=0).history["val_loss"][-1] < 0.02


def test_progbar_averages_all_but_stateful_values(capsys):
    bar = utils.Progbar(4, stateful_metrics=["rate"])
    bar.add(1, [("loss", 4.0), ("rate", 1.0)])
    bar.update(4, [("loss", 0.0), ("rate", 2.0)])
    last = capsys.readouterr().out.split("\r")[-1]
    assert last.startswith("4/4")
    assert "loss: 1, rate: 2" in last


def test_columns_may_be_lists_and_minus_one_takes_all():
    first, _ = mila.utils.split_dataset((["a", "b", "c"], [0, 1, 2]), 2)
    assert [(str(text), int(label)) for text, label in first.take(-1)] == [("a", 0), ("b", 1)]


def test_a_stateful_value_recovers_from_nan(capsys):
    bar = mila.utils.Progbar(2, stateful_metrics=["loss"])
    bar.update(1, [("loss", np.nan)])
    bar.update(2, [("loss", 0.5)])
    assert "loss: 0.5" in capsys.readouterr().out
