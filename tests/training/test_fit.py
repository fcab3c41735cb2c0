import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import callbacks, layers, ops
from mila.compiler.program import Program


def assert_same_weights(a, b, atol=0.0):
    for x, y in zip(a.get_weights(), b.get_weights(), strict=True):
        assert_allclose(x, y, rtol=0, atol=atol)


def batches_of(x, y):
    return [(x[i : i + 16], y[i : i + 16]) for i in range(0, len(x), 16)]


def test_sgd_follows_numpy(device, data):
    x, y = data[0], data[0] @ [[1.0], [2.0], [0.0], [-1.0]]
    model = mila.Sequential([layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(mila.optimizers.SGD(0.1), "mse", metrics=["mae"])
    history = model.fit(x, y, batch_size=16, epochs=3, shuffle=False, verbose=0)
    kernel = np.zeros((4, 1))
    for epoch in range(3):
        errors = []
        for rows, targets in batches_of(x, y):
            errors.append(rows @ kernel - targets)
            kernel -= 0.1 * 2 * rows.T @ errors[-1] / len(rows)
        assert history.history["loss"][epoch] == pytest.approx(np.mean(np.vstack(errors) ** 2), rel=1e-4)
        assert history.history["mae"][epoch] == pytest.approx(np.mean(np.abs(np.vstack(errors))), rel=1e-4)
    assert_allclose(model.get_weights()[0], kernel, atol=1e-5)
    assert history is model.history and history.epoch == [0, 1, 2] and history.params["steps"] == 5


@pytest.mark.parametrize("way", ["memory map", "hdf5", "frame", "batch hook", "eager"])
def test_every_way_to_run_shuffles_and_trains_alike(way, device, classifier, data, tmp_path):
    (x, y), options = data, {"batch_size": 16, "epochs": 2, "validation_split": 0.2, "verbose": 0}
    reference = classifier(dropout=0.2)
    expected = reference.fit(x, y, **options).history
    np.save(tmp_path / "x.npy", x)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        forms = {
            "memory map": np.load(tmp_path / "x.npy", mmap_mode="r"),
            "hdf5": file.create_dataset("x", data=x),
            "frame": pd.DataFrame(x),
        }
        hooks = [callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)] if way == "batch hook" else []
        model = classifier(dropout=0.2, run_eagerly=way == "eager")
        history = model.fit(forms.get(way, x), y, callbacks=hooks, **options).history
    assert_same_weights(model, reference, atol=1e-5 if way == "eager" else 0)
    assert_allclose(pd.DataFrame(history), pd.DataFrame(expected), rtol=1e-5)


def test_batches_train_like_arrays(device, classifier, data):
    reference, from_list, from_generator, by_hand = (classifier() for _ in range(4))
    reference.fit(*data, batch_size=16, epochs=2, shuffle=False, verbose=0)
    from_list.fit(batches_of(*data), epochs=2, verbose=0)
    from_generator.fit(iter(batches_of(*data) * 2), steps_per_epoch=5, epochs=2, verbose=0)
    for batch in batches_of(*data) * 2:
        before = by_hand.test_on_batch(*batch)
        assert by_hand.train_on_batch(*batch) == pytest.approx(before, rel=1e-5)
    for model in (from_list, from_generator, by_hand):
        assert_same_weights(model, reference)


def test_steps_run_many_at_a_time_and_logs_are_read_once_an_epoch(classifier, data, monkeypatch):
    runs, reads = [], []
    run_fed, run_to_host = Program.run_fed, Program.run_to_host
    monkeypatch.setattr("mila.training.loop.SECONDS_PER_WAIT", 1e6)
    monkeypatch.setattr(Program, "run_fed", lambda *args: runs.append(args[2]) or run_fed(*args))
    monkeypatch.setattr(Program, "run_to_host", lambda self, inputs: reads.append(1) or run_to_host(self, inputs))
    classifier().fit(*data, batch_size=2, epochs=3, verbose=2, callbacks=[callbacks.EarlyStopping("loss", patience=9)])
    assert runs == [1, 16, 18, 35, 35]
    assert len(reads) == 3 + 1  # EarlyStopping looks for its metric after the first step.


@pytest.mark.parametrize("form", ["split", "tuple", "list", "batches", "generator"])
def test_validation_is_an_evaluation_of_the_held_out_rows(form, classifier, data):
    x, y = data
    held_out = x[56:], y[56:]
    options = {
        "split": {"validation_split": 0.2},
        "tuple": {"validation_data": held_out, "validation_batch_size": 5},
        "list": {"validation_data": [*held_out, np.ones(14)]},
        "batches": {"validation_data": [held_out, (x, y)], "validation_steps": 1},
        "generator": {"validation_data": iter([held_out] * 2), "validation_steps": 1},
    }[form]
    model = classifier()
    rows = slice(None if form == "split" else 56)
    history = model.fit(x[rows], y[rows], epochs=2, class_weight={0: 3.0}, verbose=0, **options).history
    last = [history["val_loss"][1], history["val_accuracy"][1]]
    assert last == pytest.approx(model.evaluate(*held_out, verbose=0), rel=1e-5)
    assert int(model.optimizer.iterations) == 4


@pytest.mark.parametrize("frequency, validated", [(2, [1, 3]), ([1, 4], [0, 3])])
def test_validation_frequency(frequency, validated, classifier, data):
    seen = []
    hook = callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: "val_loss" in logs and seen.append(epoch))
    hooks = [hook, callbacks.EarlyStopping(patience=9)]
    classifier().fit(*data, epochs=4, validation_data=data, validation_freq=frequency, callbacks=hooks, verbose=0)
    assert seen == validated


def test_two_fits_equal_one(classifier, data):
    whole = classifier(dropout=0.5)
    whole.fit(*data, epochs=4, verbose=0)
    parts = classifier(dropout=0.5)
    parts.fit(*data, epochs=2, verbose=0)
    assert parts.fit(*data, initial_epoch=2, epochs=4, verbose=0).epoch == [2, 3]
    assert_same_weights(parts, whole)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_freezing_needs_no_compile(policy, classifier, data):
    mila.config.set_dtype_policy(policy)
    model = classifier()
    assert isinstance(model.optimizer, mila.optimizers.LossScaleOptimizer) == (policy == "mixed_float16")
    for trainable in (False, True, False):
        model.layers[0].trainable = trainable
        before = model.get_weights()
        model.fit(*data, batch_size=10, verbose=0)
        changed = [not np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True)]
        assert changed == [trainable, trainable, True, True]


def test_a_new_optimizer_or_compile_takes_effect(classifier, data):
    model = classifier()
    model.fit(*data, verbose=0)
    model.optimizer = mila.optimizers.SGD(0.0)
    before = copy.deepcopy(model)
    model.fit(*data, verbose=0)
    assert_same_weights(model, before)
    model.compile("sgd", "sparse_categorical_crossentropy")
    assert list(model.fit(*data, verbose=0).history) == ["loss"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_trains_on_alike(duplicate, classifier, data):
    model = classifier()
    model.fit(*data, verbose=0)
    model.predict(data[0], verbose=0)
    twin = duplicate(model)
    assert twin.history.history == model.history.history
    first, second = (m.fit(*data, shuffle=False, verbose=0).history for m in (model, twin))
    assert first == second
    assert_same_weights(twin, model)


def test_the_data_is_let_go(device, classifier, data, tmp_path):
    model, x = classifier(), data[0].copy()
    alive, hooks = weakref.ref(x), [callbacks.BackupAndRestore(tmp_path)]
    gc.disable()
    try:
        model.fit(x, data[1], validation_split=0.2, callbacks=hooks, verbose=0)
        model.evaluate(x, data[1], verbose=0)
        model.predict(x, verbose=0)
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_predict_agrees_with_calling(device, classifier, data):
    model, x = classifier(dropout=0.5), data[0]
    expected = model(x).numpy()
    for given, options in [(x, {}), (x, {"batch_size": 99}), (x.tolist(), {}), (batches_of(*data), {})]:
        assert_allclose(model.predict(given, verbose=0, **options), expected, atol=1e-6)
    assert_allclose(model.predict(x[:1]), expected[:1], atol=1e-6)
    assert_allclose(model.predict_on_batch(x.astype("float64")), expected, atol=1e-6)
    assert model.predict(x, batch_size=8, steps=2, verbose=0).shape == (16, 3)


def test_predict_from_threads(device, classifier, data):
    model, parts = classifier(), [data[0][i : i + 40] for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: model.predict(x, verbose=0), parts))
    for x, result in zip(parts, results, strict=True):
        assert_array_equal(result, model.predict(x, verbose=0))


def test_masks_reach_the_loss_and_metrics():
    model = mila.Sequential([layers.Embedding(5, 4, mask_zero=True), layers.Dense(5, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    ids = np.array([[1, 2, 3], [4, 4, 1]])
    padded = np.pad(ids, [(0, 0), (0, 4)])
    assert model.evaluate(padded, padded, verbose=0) == pytest.approx(model.evaluate(ids, ids, verbose=0), rel=1e-5)


@pytest.mark.parametrize("is_masked", [True, False])
def test_a_label_for_each_step_needs_no_last_axis(is_masked):
    model = mila.Sequential([layers.Embedding(5, 4, mask_zero=is_masked), layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy", weighted_metrics=["accuracy", "mae", "auc"])
    ids = np.array([[1, 2, 0], [4, 0, 0], [3, 1, 2]])
    options = {"sample_weight": None if is_masked else np.sign(ids), "verbose": 0}
    assert model.evaluate(ids, ids % 2, **options) == pytest.approx(model.evaluate(ids, ids[..., None] % 2, **options))


def test_added_losses_train_without_targets(data):
    class Shrink(mila.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(2, kernel_regularizer=mila.regularizers.L2(0.5))

        def call(self, x):
            self.add_loss(ops.mean(self.dense(x) ** 2))
            return x

    model = Shrink()
    model.compile("sgd")
    first = model.evaluate(data[0], verbose=0)
    kernel = model.get_weights()[0]
    assert first == pytest.approx(np.mean((data[0] @ kernel) ** 2) + 0.5 * np.sum(kernel**2), rel=1e-5)
    assert model.fit(data[0], epochs=3, verbose=0).history["loss"][-1] < 0.9 * first


def test_the_training_program_is_at_hand_without_a_step(classifier, data):
    model = classifier()
    compiled, inputs = model._train_program(*data, batch_size=8)
    assert [x.shape for x in inputs] == [(8, 4), (8,)] and int(model.optimizer.iterations) == 0
    compiled.program.run(inputs)
    assert int(model.optimizer.iterations) == 1


def test_a_batch_may_hold_arrays_of_any_lengths_and_large_integers():
    class Pick(mila.Model):
        def call(self, inputs):
            return ops.take(inputs["nodes"], inputs["edges"]) + inputs["shift"]

    batch = {"nodes": np.array([2**40, 5, 7]), "edges": [0, 2], "shift": 1}
    assert Pick().predict_on_batch(batch).tolist() == [2**40 + 1, 8]
    assert Pick().predict(iter([batch] * 2), verbose=0).tolist() == [2**40 + 1, 8] * 2


def test_labels_on_disk_and_read_only_arrays(classifier, data, tmp_path):
    x, y = data
    expected = classifier().fit(x, y, verbose=0).history
    np.save(tmp_path / "y.npy", y.astype("int64"))
    x.flags.writeable = False
    assert classifier().fit(x, y, verbose=0).history == expected
    assert classifier().fit(x, np.load(tmp_path / "y.npy", mmap_mode="r"), verbose=0).history == expected
