import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila.callbacks import BackupAndRestore, EarlyStopping, LambdaCallback, ModelCheckpoint, SwapEMAWeights

X = np.linspace(-1, 1, 12, dtype="float32")[:, None]


def run(*callbacks, epochs=3, dtype=None, model=None):
    if model is None:
        model = averaged(dtype)
    options = {"validation_data": (X, 3 * X), "batch_size": 4, "epochs": epochs, "shuffle": False, "verbose": 0}
    return model, model.fit(X, 3 * X, callbacks=list(callbacks), **options).history


def averaged(dtype=None):
    model = mila.Sequential([mila.Input((1,)), mila.layers.Dense(1, kernel_initializer="ones", dtype=dtype)])
    model.compile(mila.optimizers.SGD(0.01, use_ema=True, ema_momentum=0.8), "mse")
    return model


def fail(*_):
    raise ZeroDivisionError


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
@pytest.mark.parametrize("swap_on_epoch", [False, True])
def test_validation_sees_the_averages_and_training_does_not(device, swap_on_epoch, dtype):
    (plain, expected), (model, history) = run(dtype=dtype), run(SwapEMAWeights(swap_on_epoch), dtype=dtype)
    assert history["loss"] == expected["loss"]
    assert_array_equal(model.get_weights()[0], plain.get_weights()[0])
    assert history["val_loss"][-1] == model.evaluate(X, 3 * X, 4, verbose=0) != expected["val_loss"][-1]


def test_checkpoints_and_a_run_that_stops_early_have_the_averages(tmp_path):
    callbacks = SwapEMAWeights(True), ModelCheckpoint(tmp_path / "{epoch}.keras"), EarlyStopping("loss", mode="max")
    model, _ = run(*callbacks, epochs=5)
    for each in (model, mila.saving.load_model(tmp_path / "2.keras")):
        assert_array_equal(each.get_weights()[0], run(epochs=2)[0].get_weights()[0])


def test_an_error_in_validation_leaves_the_trained_weights():
    plain, model = averaged(), averaged()
    for each, callbacks in ((plain, []), (model, [SwapEMAWeights()])):
        with pytest.raises(ZeroDivisionError):
            run(*callbacks, LambdaCallback(on_test_batch_end=fail), model=each)
    assert_array_equal(model.get_weights()[0], plain.get_weights()[0])


def test_a_backup_between_epochs_goes_on_from_the_trained_weights(tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(SwapEMAWeights(True), BackupAndRestore(tmp_path), LambdaCallback(lambda epoch, _: epoch == 2 and fail()))
    _, history = run(SwapEMAWeights(True), BackupAndRestore(tmp_path))
    assert history["loss"][-1] == run()[1]["loss"][-1]


def test_an_optimizer_without_averages_is_refused_before_training(model, fit):
    with pytest.raises(ValueError, match="use_ema=True"):
        fit(SwapEMAWeights())
    assert int(model.optimizer.iterations) == 0
