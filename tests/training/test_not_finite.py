"""No step writes a value that is not finite, and the error says where that value came from."""

import numpy as np
import pytest

import mila
from mila import layers, ops


def regressor(*hidden, optimizer="adam", loss="mse", **options):
    mila.utils.set_random_seed(0)
    model = mila.Sequential([mila.Input((2,)), layers.Dense(3, name="first"), *hidden, layers.Dense(1)])
    model.compile(optimizer, loss, **options)
    return model


def state(model):
    return [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]


@pytest.fixture
def rows():
    x = np.random.default_rng(0).normal(size=(400, 2)).astype("float32")
    return x, x.sum(1, keepdims=True)


@pytest.mark.parametrize("way", ["arrays", "memmap", "generator", "eager"])
@pytest.mark.parametrize("policy, optimizer", [("float32", "adam"), ("float32", "sgd"), ("mixed_float16", "adam")])
def test_the_steps_before_a_bad_row_stand_and_no_other(device, rows, tmp_path, way, policy, optimizer):
    mila.mixed_precision.set_global_policy(policy)
    (x, y), options = rows, {"optimizer": optimizer, "run_eagerly": way == "eager"}
    model, reference = (regressor(layers.BatchNormalization(), layers.Dropout(0.1), **options) for _ in range(2))
    model.set_weights(reference.get_weights())
    for ours, theirs in zip(model.variables, reference.variables, strict=True):
        ours.assign(theirs)
    reference.fit(x[:300], y[:300], batch_size=4, shuffle=False, verbose=0)
    x[302, 1] = np.nan
    np.save(tmp_path / "x.npy", x)
    data = (np.load(tmp_path / "x.npy", mmap_mode="r") if way == "memmap" else x), y
    if way == "generator":
        data = (((x[i : i + 4], y[i : i + 4]) for i in range(0, 400, 4)),)
    row = "2 of the batch" if way == "generator" else "302"
    with pytest.raises(ValueError, match=rf"Step 76\b.*`x` holds nan in row {row}\."):
        model.fit(*data, batch_size=4, shuffle=False, verbose=0)
    np.testing.assert_equal(state(model), state(reference))
    assert np.isfinite(model.train_on_batch(x[:4], y[:4]))


def test_the_row_is_found_among_shuffled_ones_and_gaps_that_the_loss_expects_are_not_blamed(device, rows):
    def with_gaps(y_true, y_pred):
        return ops.square(ops.where(ops.isnan(y_true), 0, y_true) - y_pred)

    (x, y), model = rows, regressor(loss=with_gaps)
    y[::2] = np.nan
    model.fit(x, y, verbose=0)
    x[123, 0] = np.inf
    with pytest.raises(ValueError, match=r"Dense 'first' is the first to go wrong\. `x` holds inf in row 123\. Drop"):
        model.fit(x, y, verbose=0)


@pytest.mark.parametrize("function", [lambda x: ops.log(x - 100), lambda x: ops.sqrt(x * 0)], ids=["value", "gradient"])
def test_the_layer_at_fault_is_named(device, rows, function):
    model = regressor(layers.Lambda(function, name="culprit"), layers.Dense(3))
    before = model.get_weights()
    with pytest.raises(ValueError, match="Lambda 'culprit' is the first to go wrong"):
        model.train_on_batch(*rows)
    np.testing.assert_equal(model.get_weights(), before)


def test_a_run_that_explodes_leaves_its_checkpoint(device, rows, tmp_path):
    model = regressor(optimizer=mila.optimizers.SGD())
    rate = mila.callbacks.LearningRateScheduler(lambda epoch: 0.01 if epoch < 2 else 50.0)
    keep = mila.callbacks.ModelCheckpoint(tmp_path / "m.keras")
    with pytest.raises(ValueError, match="lower the learning rate"):
        model.fit(*rows, epochs=4, verbose=0, callbacks=[rate, keep])
    assert all(np.isfinite(value).all() for value in state(model))
    assert mila.saving.load_model(tmp_path / "m.keras").evaluate(*rows, verbose=0) < 2


def test_no_callback_hears_of_a_step_that_was_skipped(device, rows):
    rows[0][40], ended = np.nan, []
    hook = mila.callbacks.LambdaCallback(on_train_batch_end=lambda batch, _: ended.append(batch))
    with pytest.raises(ValueError, match="Step 2"):
        regressor().fit(*rows, shuffle=False, verbose=0, callbacks=[hook])
    assert ended == [0]


def test_a_variable_that_starts_infinite_and_a_metric_may_be_so(device, rows):
    class Peaks(layers.Layer):
        def build(self, shape):
            self.peaks = self.add_weight((2,), mila.initializers.Constant(-np.inf), trainable=False)

        def call(self, x):
            self.peaks.assign(ops.maximum(self.peaks, ops.stack([ops.max(x), -np.inf])))
            return x

    model = regressor(Peaks(), metrics=[lambda y_true, y_pred: ops.log(-ops.abs(y_pred))])
    assert np.isnan(model.train_on_batch(*rows)[1])


def test_a_bad_batch_in_an_own_loop_leaves_the_moving_statistics(run):
    """Both are NaN. They are checked side by side, and the error names the one that is found first."""
    layer = layers.BatchNormalization()
    layer.build((None, 2))
    with pytest.raises(ValueError, match=r"moving_(mean|variance)' is nan"):
        np.asarray(run(lambda x: layer(x, training=True))(np.array([[1, np.nan], [3, 4]], "float32")))
    np.testing.assert_array_equal(layer.get_weights()[2:], [[0, 0], [1, 1]])
