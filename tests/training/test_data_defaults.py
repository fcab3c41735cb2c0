"""Data gives the numbers that it stands for, or is refused."""

import copy
import itertools
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import callbacks, layers, optimizers
from mila.compiler.feed import Feed
from mila.data import arrays, iterables

X = np.random.default_rng(0).normal(size=(40, 3))
KERNEL = np.array([[1.0, 0], [2, 0], [3, 1]], "float32")
Y, FRAME = X @ KERNEL, pd.DataFrame(X, columns=list("abc"))


def linear(rate=0.0, **options):
    model = mila.Sequential([mila.Input((3,)), layers.Dense(2, use_bias=False)])
    model.set_weights([KERNEL])
    model.compile(optimizers.SGD(rate), "mse", **options)
    return model


def fit(model, *data, **options):
    return model.fit(*data, verbose=0, **options).history


# Generators


def test_a_generator_is_one_epoch():
    model = linear()
    with pytest.raises(ValueError, match="first of several epochs"):
        fit(model, iter([(X, Y)] * 3), epochs=2)
    fit(model, iter([(X, Y)] * 3), initial_epoch=4, epochs=5)
    assert int(model.optimizer.iterations) == 3
    with pytest.raises(ValueError, match="no batches"):
        fit(model, iter([]))


def test_an_iterator_that_starts_over_serves_every_epoch():
    class Restarting:
        def __iter__(self):
            self.left = iter([(X, Y)] * 3)
            return self

        def __next__(self):
            return next(self.left)

    fit(model := linear(), Restarting(), epochs=2)
    assert int(model.optimizer.iterations) == 6


@pytest.mark.parametrize("steps, epochs", [(3, [0]), (2, [0, 1]), (5, [0])])
def test_a_dry_generator_raises_once_the_work_is_safe(steps, epochs, tmp_path):
    model, ended = linear(0.1), []
    hooks = [
        callbacks.ModelCheckpoint(tmp_path / "m.keras"),
        callbacks.BackupAndRestore(tmp_path / "b"),
        callbacks.LambdaCallback(on_train_end=ended.append),
    ]
    with pytest.raises(ValueError, match="`x` ran out"):
        fit(model, iter([(X, -Y)] * 3), steps_per_epoch=steps, epochs=4, callbacks=hooks)
    assert model.history.epoch == epochs and int(model.optimizer.iterations) == 3 and ended
    assert_array_equal(mila.saving.load_model(tmp_path / "m.keras").get_weights(), model.get_weights())
    resumed = fit(linear(0.1), itertools.repeat((X, -Y)), steps_per_epoch=steps, epochs=4, callbacks=hooks)
    assert len(resumed["loss"]) == 4 - len(epochs)


def errors(*sizes):
    """It fills one array again and again."""
    y = Y.astype("float32")
    for size in sizes:
        y[:] = Y + size**0.5
        yield X, y


@pytest.mark.parametrize(
    "sizes, steps, expected",
    [
        ((1, 3), None, [2, 2, 2]),
        ((1, 3), 2, [2, 2, 2]),
        ((1, 3), 5, [2, 2, 2]),
        ((1, 3, 5), 2, [2, 3, 2]),
        (range(1, 99), 2, [1.5, 3.5, 5.5]),
    ],
)
def test_a_validation_generator_serves_every_epoch(sizes, steps, expected):
    history = fit(linear(), X, Y, epochs=3, validation_data=errors(*sizes), validation_steps=steps)
    assert history["val_loss"] == pytest.approx(expected, rel=1e-4)


def test_validation_batches_are_kept_within_a_limit(monkeypatch):
    monkeypatch.setattr(iterables, "MOST_KEPT_BYTES", 1 << 14)
    model = linear()
    with pytest.raises(ValueError, match="kept for later epochs"):
        fit(model, X, Y, epochs=2, validation_data=itertools.repeat((X, Y)))
    assert int(model.optimizer.iterations) == 0
    assert fit(model, X, Y, validation_data=errors(1, 3))["val_loss"] == pytest.approx([2], rel=1e-4)
    with pytest.raises(ValueError, match="`validation_data` ran out"):
        fit(model, X, Y, epochs=3, validation_data=errors(1, 3), validation_steps=2)
    assert model.history.epoch == [0, 1]


# validation_split


def split(y, loss, units):
    model = mila.Sequential([mila.Input((3,)), layers.Dense(units, "softmax" if "categ" in loss else "sigmoid")])
    model.compile("sgd", loss, metrics=["accuracy"])
    return fit(model, X, y, validation_split=0.25)


@pytest.mark.parametrize(
    "y, loss, units, lost",
    [
        (np.repeat([0, 1, 2], [15, 17, 8]), "sparse_categorical_crossentropy", 3, "2"),
        (np.repeat(np.arange(20), 2), "sparse_categorical_crossentropy", 20, "15, 16, 17, 18, 19"),
        (np.r_[np.arange(31) % 2, [2] * 9], "sparse_categorical_crossentropy", 3, "2"),
        (np.eye(3)[np.repeat([2, 1, 0], [15, 17, 8])] * 0.7 + 0.1, "categorical_crossentropy", 3, "0"),
        (np.c_[np.arange(40) % 2, np.arange(40) > 30], "binary_crossentropy", 2, "1"),
        (np.arange(40) > 30, "mse", 1, "1"),
    ],
)
def test_a_class_that_is_held_out_is_refused(y, loss, units, lost):
    with pytest.raises(ValueError, match=rf"classes \[{lost}\].*Shuffle"):
        split(y, loss, units)


def test_a_rare_class_or_a_rising_target_is_no_held_out_class():
    assert split(np.append(np.arange(39) % 2, 2), "sparse_categorical_crossentropy", 3)["val_loss"]
    x = mila.Input((3,))
    model = mila.Model(x, [layers.Dense(1, "sigmoid")(x), layers.Dense(1)(x)])
    model.compile("sgd", ["binary_crossentropy", "mse"])
    assert fit(model, X, [np.arange(40) % 2, np.arange(40) // 8], validation_split=0.25)["val_loss"]


# Order


class Summing(mila.Model):
    def build(self, shape):
        self.rnn = layers.SimpleRNN(1, None, kernel_initializer="ones", recurrent_initializer="ones", stateful=True)

    def call(self, x):
        return self.rnn(x)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}])
def test_a_stateful_layer_is_shuffled_only_if_asked(options):
    mila.utils.set_random_seed(0)
    model, x = Summing(), np.arange(12.0)
    model.compile(optimizers.SGD(0.0), "mae")
    (loss,) = fit(model, x.reshape(-1, 1, 1), x.cumsum()[:, None], batch_size=1, **options)["loss"]
    assert (loss > 0) == bool(options)


# Arrays that change


@pytest.mark.parametrize("hook", ["on_epoch_end", "on_train_batch_end"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_weights_that_a_callback_changes_are_followed(hook, dtype, device):
    weights = np.ones((40, 2), dtype)
    change = callbacks.LambdaCallback(**{hook: lambda *_: weights.fill(3)})
    options = {"sample_weight": weights[:, 0], "batch_size": 16, "validation_split": 0.2}
    history = fit(linear(), X, Y + 1, epochs=2, callbacks=[change], **options)
    assert history["loss"] == pytest.approx([1 if hook == "on_epoch_end" else 2, 3], rel=1e-4)
    assert history["val_loss"][1] == pytest.approx(3, rel=1e-4)


def test_frames_and_class_weights_that_a_callback_changes_are_followed():
    class Change(callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.frame["a"] = 0
            weights[0] = 5.0

    model, weights = linear(), {0: 1.0}
    vars(model)["frame"] = FRAME.copy()
    history = fit(model, model.frame, 0 * Y, class_weight=weights, epochs=2, callbacks=[Change()])
    assert history["loss"] == pytest.approx([np.mean(Y**2), 5 * np.mean((X[:, 1:] @ KERNEL[1:]) ** 2)], rel=1e-4)


def test_arrays_that_no_callback_holds_go_to_the_device_once(monkeypatch):
    model, feeds = linear(), []
    monkeypatch.setattr(arrays, "Feed", lambda *arguments: feeds.append(1) or Feed(*arguments))
    fit(model, X, Y, epochs=3, callbacks=[callbacks.LambdaCallback(on_epoch_end=lambda *_: model.get_weights())])
    assert len(feeds) == 1


# Columns


@pytest.mark.parametrize("duplicate", [lambda model: model, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("way", ["fit", "batches", "train_on_batch"])
def test_columns_go_by_name(way, duplicate):
    model, targets = linear(), pd.DataFrame(Y, columns=["u", "v"])
    if way == "train_on_batch":
        model.train_on_batch(FRAME, targets)
    else:
        x, y = (FRAME, targets) if way == "fit" else ([(FRAME, targets)], None)
        history = fit(model, x, y, validation_data=(FRAME[list("cab")], targets[["v", "u"]]))
        assert history["val_loss"][0] < 1e-9
    model, x, y = duplicate(model), FRAME[list("cab")], targets[["v", "u"]]
    for result in (
        model.predict(x, verbose=0),
        model.predict_on_batch([x]),
        model.predict([(x,)], verbose=0),
        model(x),
    ):
        assert_allclose(result, Y, atol=1e-5)
    assert max(model.evaluate(x, y, verbose=0), model.test_on_batch(x, y), *fit(model, x, y)["loss"]) < 1e-9


def test_other_columns_are_refused_and_unlabelled_ones_go_by_position():
    model = linear()
    with pytest.raises(ValueError, match="shape"):
        fit(model, FRAME.assign(target=0), Y)
    fit(model, FRAME, Y)
    with pytest.raises(ValueError, match=r"lacks \['b'\] and adds \['z'\]"):
        model.predict_on_batch(FRAME.rename(columns={"b": "z"}))
    for x in (X, pd.DataFrame(X), FRAME.add_prefix("scaled_")):
        assert_allclose(model.predict_on_batch(x), Y, atol=1e-5)


# Digits


@pytest.mark.parametrize("eager", [False, True])
def test_a_float64_model_gets_all_digits(eager):
    dense = layers.Dense(1, kernel_initializer="ones", dtype="float64")
    model, x = mila.Sequential([mila.Input((1,), dtype="float64"), dense]), np.full((40, 1), 1 + 1e-10)
    model.compile(optimizers.SGD(0.0), mila.losses.MeanAbsoluteError(dtype="float64"), run_eagerly=eager)
    for result in (model.predict(x, verbose=0), model.predict_on_batch(x), model.predict([(x,)], verbose=0)):
        assert_array_equal(result, x)
    assert fit(model, x, x + 1e-10)["loss"] == pytest.approx([1e-10], rel=1e-3, abs=0)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64"])
def test_large_ids_keep_their_value(dtype):
    ids = 2**40 + np.arange(40)[:, None]
    model = mila.Sequential([mila.Input((1,), dtype="int64"), layers.Identity()])
    assert_array_equal(model.predict(ids.astype(dtype), verbose=0), ids)
    with pytest.raises(ValueError, match="int64 cannot"):
        model.predict_on_batch(np.array([[2**63]], "uint64"))


def test_float32_may_round_a_feature_but_not_erase_it():
    model, times = linear(), X.copy()
    times[:, 1] = 1.7e9 + np.arange(40)
    with pytest.raises(ValueError, match=r"Feature 1 of `x`.*float32"):
        fit(model, times, Y)
    with pytest.raises(ValueError, match=r"Feature 1 of `x`.*float32"):
        model.predict_on_batch(times)
    for step in (0, 3600):
        times[:, 1] = 1.7e9 + 1 + step * np.arange(40)
        assert_allclose(model.predict(times, verbose=0), times @ KERNEL, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape", [(4, 1), None])
@pytest.mark.parametrize("labels", [[0, 0, 0, 1], [1, 1, 0, 1]])
@pytest.mark.parametrize(
    "loss", ["sparse_categorical_crossentropy", partial(mila.losses.sparse_categorical_crossentropy)]
)
def test_class_weights_reach_a_sequence_of_zeros_and_ones(labels, shape, loss):
    head = layers.Dense(2, "softmax", kernel_initializer="zeros")
    model = mila.Sequential([mila.Input(shape), head] if shape else [head])
    model.compile(optimizers.SGD(0.0), loss)
    history = fit(model, np.ones((8, 4, 1)), np.tile(labels, (8, 1)), class_weight={1: 9})
    assert history["loss"] == pytest.approx([(1 + 2 * sum(labels)) * np.log(2)])


def test_a_used_up_validation_generator_is_refused_before_training():
    model, batches = linear(), errors(1)
    fit(model, X, Y, validation_data=batches)
    with pytest.raises(ValueError, match="no batches"):
        fit(model, X, Y, validation_data=batches)
    assert int(model.optimizer.iterations) == 2


def test_the_best_file_is_kept_for_data_in_batches(tmp_path):
    best = callbacks.ModelCheckpoint(tmp_path / "m.keras", save_best_only=True)
    fit(model := linear(0.01), [(X, -Y)], validation_data=iter([(X, -Y)]), epochs=2, callbacks=[best])
    assert_array_equal(mila.saving.load_model(tmp_path / "m.keras").get_weights(), model.get_weights())
