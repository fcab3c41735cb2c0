"""Shapes in a functional model, where some axes are unknown."""

import math
import pickle

import numpy as np
import pytest

import mila
from mila import layers, ops


def length(x):
    return x.shape[1]


def padded_to(x, size):
    return ops.pad(x, ((0, 0), (0, max(size - length(x), 0)), (0, 0)))


def shape_after(function, shape=(None, 2)):
    return (function if isinstance(function, mila.Layer) else layers.Lambda(function))(mila.Input(shape)).shape


@pytest.mark.parametrize("bound", [2, 20, 96, 192, 512, 100_000])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x[:, :n],
        lambda x, n: x[:, -n:],
        lambda x, n: x[:, n:],
        lambda x, n: x[:, n : n + 5],
        lambda x, n: x[:, ::n],
        lambda x, n: x[:, :n] + ops.ones(2),
        lambda x, n: x[:, : min(length(x), n)],
        lambda x, n: x[:, : math.ceil(length(x) / n)],
        lambda x, n: ops.zeros((len(x), min(length(x), n), 2)),
        lambda x, n: ops.split(x, [n], axis=1)[0],
        lambda x, n: ops.max_pool(x, n, padding="same"),
        lambda x, n: ops.take(x, ops.arange(length(x))[:n], axis=1),
        lambda x, n: x[:, :1] if length(x) < n else x[:, :0],
        padded_to,
    ],
)
def test_a_size_that_depends_on_an_unknown_axis_is_unknown(function, bound):
    assert shape_after(lambda x: function(x, bound)) == (None, None, 2)


def test_a_bound_on_a_plain_number_or_on_the_batch_is_seen_too():
    assert shape_after(lambda x: x[:, : min(int(length(x)), 20)]) == (None, None, 2)
    assert mila.Input((3,))[:20].shape == (None, 3)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x[:, :1], (None, 1, 2)),
        (lambda x: x[:, 5000], (None, 2)),
        (lambda x: padded_to(x[:, :300], 300), (None, 300, 2)),
        (lambda x: padded_to(x, 300)[:, :300], (None, 300, 2)),
        (lambda x: x + ops.ones((777, 2)), (None, 777, 2)),
        (lambda x: ops.reshape(x, (x.shape[0] * length(x), -1)), (None, 2)),
        (lambda x: ops.reshape(x, (len(x), -1, 882)), (None, None, 882)),
        (lambda x: ops.reshape(x, (len(x), 3, 100_002)), (None, 3, 100_002)),
        (lambda x: ops.squeeze(ops.max(ops.max_pool(x, 8), 2, keepdims=True)), (None, None)),
        (lambda x: x + np.ones((16, 2))[: length(x)], (None, None, 2)),
    ],
)
def test_a_size_that_does_not_stays_known(function, expected):
    assert shape_after(function) == expected


@pytest.mark.parametrize("size", [600, 5000])
def test_wide_windows_and_crops_are_accepted(size):
    within = mila.Sequential([layers.Cropping1D(size), layers.MaxPooling1D(size), layers.Conv1D(3, 9, strides=512)])
    assert shape_after(layers.Cropping1D(size)) == (None, None, 2)
    assert shape_after(layers.MaxPooling2D((size, 2)), (None, None, 1)) == (None, None, None, 1)
    assert shape_after(within) == (None, None, 3)


def test_a_stated_size_that_fits_no_length_is_refused():
    with pytest.raises(ValueError, match=r"\(None, 3\), with \d+ \(a stand-in"):
        shape_after(layers.Reshape((4,)), (None, 3))


def test_a_layer_within_is_built_for_a_size_only_if_longer_inputs_keep_it():
    class Head(layers.Layer):
        def __init__(self, part):
            super().__init__()
            self.part, self.dense = part, layers.Dense(3)

        def call(self, x):
            return self.dense(ops.reshape(x[:, self.part], (len(x), -1)))

    head = Head(slice(20))
    assert shape_after(head) == (None, 3)
    assert type(head.dense.kernel.shape[0]) is int
    assert head.dense.kernel.shape == (40, 3)
    with pytest.raises(ValueError, match="None"):
        shape_after(Head(slice(1, None)))


def test_a_size_that_a_layer_keeps_becomes_a_plain_number():
    kept = []
    shape_after(lambda x: kept.append(length(x)) or x)
    assert [type(size) for size in (kept[0] + 1, pickle.loads(pickle.dumps(kept[0])))] == [int, int]


def test_constants_of_a_stand_in_size_have_values():
    assert shape_after(lambda x: x[:, : int(ops.sum(ops.ones(length(x)) * 0.5))]) == (None, None, 2)


def test_a_layer_that_reads_values_is_told_a_fix_that_works():
    class Check(layers.Layer):
        def call(self, x):
            return x * 0 if ops.any(x < 0) else x

    class Declared(Check):
        def compute_output_shape(self, input_shape):
            return input_shape

    with pytest.raises(TypeError, match=r"compute_output_shape.*run_eagerly"):
        shape_after(Check())
    model = mila.Sequential([mila.Input((1,)), Declared()])
    model.compile(run_eagerly=True)
    assert model.predict(np.array([[-1], [2]]), batch_size=1, verbose=0).tolist() == [[0], [2]]


@pytest.mark.parametrize("is_sequential", [False, True])
def test_a_stored_model_whose_weights_took_a_bounded_length_for_known_still_loads(is_sequential, tmp_path):
    steps, stack = mila.Input((30, 2)), [layers.MaxPooling1D(512, padding="same"), layers.Flatten(), layers.Dense(1)]
    model = mila.Sequential([steps, *stack]) if is_sequential else mila.Model(steps, stack[2](stack[1](steps[:, :20])))
    config = model.get_config()
    config["layers"][0]["config"]["batch_shape"] = [None, None, 2]
    stored = type(model).from_config(config)
    stored.set_weights(model.get_weights())
    stored.save(tmp_path / "model.keras")
    x = np.random.default_rng(0).normal(size=(3, 30, 2))
    np.testing.assert_array_equal(mila.saving.load_model(tmp_path / "model.keras")(x), model(x))
