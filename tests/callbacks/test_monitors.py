import math

import numpy as np
import pytest

import mila
from mila import callbacks, layers


@pytest.mark.parametrize(
    "name, values, options, epochs, best",
    [
        ("val_loss", [3, 2, 2, 1], {}, 3, 1),
        ("val_loss", [3, 1, 2, 2, 0], {"patience": 2}, 4, 1),
        ("val_loss", [3, 1, 2], {"patience": 9}, 3, 1),
        ("val_loss", [3, 2.9, 2.8, 0], {"patience": 2, "min_delta": 0.5}, 3, 0),
        ("val_loss", [3, 2, 2.5, 0], {"patience": 3, "baseline": 1}, 3, 1),
        ("val_loss", [0, 3, 2, 4, 1], {"start_from_epoch": 1}, 4, 2),
        ("val_loss", [math.nan, 2, math.nan, 1], {"patience": 1}, 3, 1),
        ("val_head_accuracy", [1, 2, 1, 3], {}, 3, 1),
        ("mae", [2, 1, 2, 0], {}, 3, 1),
        ("bleu", [1, 2, 1, 3], {"mode": "max"}, 3, 1),
    ],
)
def test_early_stopping(name, values, options, epochs, best, model, fit, script):
    scores = script(values, name)
    history = fit(scores, callbacks.EarlyStopping(name, restore_best_weights=True, **options), epochs=len(values))
    assert len(history.epoch) == epochs
    np.testing.assert_equal(model.get_weights()[0], scores.kernels[best])


def test_an_absent_or_unknown_metric_is_explained(fit, script):
    with pytest.raises(ValueError, match=r"'val_loss'.*validation_data"):
        fit(callbacks.EarlyStopping(), epochs=3)
    with pytest.raises(ValueError, match="rise or fall"):
        fit(script([1, 2], "bleu"), callbacks.EarlyStopping("bleu"), epochs=2)


@pytest.mark.parametrize(
    "options, halvings",
    [({}, [0, 0, 1, 2, 2, 3]), ({"cooldown": 2}, [0, 0, 1, 1, 1, 2]), ({"min_lr": 0.0625}, [0, 0, 1, 1, 1, 1])],
)
def test_reducing_on_a_plateau(options, halvings, fit, script):
    reducer = callbacks.ReduceLROnPlateau(factor=0.5, patience=1, **options)
    history = fit(script([2, 2, 2, 1, 1, 1]), reducer, epochs=6).history
    assert history["learning_rate"] == [0.125 / 2**n for n in halvings]


@pytest.mark.parametrize(
    "schedule", [lambda epoch, rate: rate / 2 if epoch < 2 else 0, lambda e: [1 / 16, 1 / 32, 0][e]]
)
def test_scheduled_rates_reach_the_step(schedule, fit, script):
    scores = script([0] * 3)
    history = fit(callbacks.LearningRateScheduler(schedule), scores, epochs=3).history
    assert history["learning_rate"] == [1 / 16, 1 / 32, 0]
    assert scores.kernels[0] != scores.kernels[1] == scores.kernels[2]


@pytest.mark.parametrize(
    "name, options, saved",
    [
        ("{epoch}-{val_loss:.1f}.keras", {}, ["1-3.0.keras", "2-1.0.keras", "3-2.0.keras"]),
        ("{epoch}.h5", {"save_best_only": True}, ["1.h5", "2.h5"]),
        ("{epoch}.h5", {"save_best_only": True, "initial_value_threshold": 2}, ["2.h5"]),
        (
            "{epoch}-{batch}.weights.h5",
            {"save_freq": 4, "save_weights_only": True},
            ["2-1.weights.h5", "3-2.weights.h5"],
        ),
    ],
)
def test_checkpoints(name, options, saved, fit, script, tmp_path):
    fit(script([3, 1, 2]), callbacks.ModelCheckpoint(tmp_path / "new" / name, **options), epochs=3)
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == saved


@pytest.mark.parametrize("name, cause", [("{los}.keras", "names 'los'"), ("{}.keras", "without a name")])
def test_a_field_that_a_checkpoint_cannot_fill_is_explained(name, cause, fit, tmp_path):
    with pytest.raises(KeyError, match=f"{cause}.*loss"):
        fit(callbacks.ModelCheckpoint(tmp_path / name))


def test_the_best_checkpoint_holds_the_best_weights(fit, script, tmp_path):
    scores = script([3, 1, 2])
    fit(scores, callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True), epochs=3)
    np.testing.assert_equal(mila.models.load_model(tmp_path / "best.keras").get_weights()[0], scores.kernels[1])


def test_stopping_at_nan(model, data, fit, capsys):
    data[1][5] = np.nan
    fit(callbacks.TerminateOnNaN(), epochs=3, shuffle=False)
    assert "`y` holds nan in row 5" in capsys.readouterr().out
    assert int(model.optimizer.iterations) == 1
    np.testing.assert_equal(model.history.history["loss"], [np.nan])
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    with pytest.raises(RuntimeError, match="Step 2 of epoch 1"):
        fit(callbacks.TerminateOnNaN(raise_error=True), shuffle=False)


def test_stopping_at_nan_leaves_the_checkpoint_and_the_backup(model, data, tmp_path):
    def spoil(epoch, logs):
        good.extend(model.get_weights())
        data[1][5] = np.nan

    good, keep = [], callbacks.ModelCheckpoint(tmp_path / "m.keras")
    hooks = [keep, callbacks.BackupAndRestore(tmp_path / "b"), callbacks.LambdaCallback(on_epoch_end=spoil)]
    hooks += [callbacks.TerminateOnNaN(), callbacks.CSVLogger(tmp_path / "log.csv")]
    history = model.fit(*data, batch_size=4, epochs=3, shuffle=False, validation_data=data, callbacks=hooks).history
    assert np.isnan([history["loss"], history["val_loss"]]).tolist() == [[False, True]] * 2
    np.testing.assert_equal(mila.models.load_model(tmp_path / "m.keras").get_weights(), good)
    assert list((tmp_path / "b").iterdir())


@pytest.mark.parametrize(
    "make, name",
    [
        (lambda: callbacks.EarlyStopping(mode="up"), "mode"),
        (lambda: callbacks.EarlyStopping(patience=-1), "patience"),
        (lambda: callbacks.ReduceLROnPlateau(factor=1), "factor"),
        (lambda: callbacks.ModelCheckpoint("model"), "filepath"),
        (lambda: callbacks.ModelCheckpoint("model.h5", save_weights_only=True), "filepath"),
        (lambda: callbacks.ModelCheckpoint("model.h5", save_freq=0), "save_freq"),
        (lambda: callbacks.BackupAndRestore(""), "backup_dir"),
        (lambda: callbacks.CSVLogger("log.csv", ", "), "separator"),
        (lambda: callbacks.CSVLogger("gs://bucket/log.csv"), "remote"),
        (lambda: callbacks.TensorBoard(profile_batch=2), "profile_batch"),
    ],
)
def test_senseless_arguments_are_named(make, name):
    with pytest.raises(ValueError, match=name):
        make()


def test_checkpoints_within_an_epoch_refuse_a_validation_metric(tmp_path):
    model = mila.Sequential([layers.Dense(1)])
    model.compile("sgd", "mse")
    saver = mila.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True, save_freq=2)
    with pytest.raises(ValueError, match="once an epoch"):
        model.fit(np.ones((10, 1)), np.ones(10), 2, validation_split=0.2, callbacks=[saver], verbose=0)
    assert not (tmp_path / "best.keras").exists()
