import pytest

from mila import callbacks


def recorder(events):
    def hook(name):
        return lambda *args: events.append(" ".join([name.removeprefix("on_"), *map(str, args[:-1])]))

    names = [name for name in dir(callbacks.Callback) if name.startswith("on_") and not name.startswith("on_batch")]
    return callbacks.LambdaCallback(**{name: hook(name) for name in names})


def batch_events(phase, count):
    return [f"{phase}_batch_{side} {batch}" for batch in range(count) for side in ("begin", "end")]


def test_hooks_come_in_order(model, data, fit):
    events = []
    fit(recorder(events), validation_data=data, validation_batch_size=8)
    model.predict(data[0], batch_size=8, callbacks=[recorder(events)], verbose=0)
    assert events == [
        *["train_begin", "epoch_begin 0", *batch_events("train", 3)],
        *["test_begin", *batch_events("test", 2), "test_end", "epoch_end 0", "train_end"],
        *["predict_begin", *batch_events("predict", 2), "predict_end"],
    ]


def test_batch_logs_are_running_means_and_a_hook_can_stop(model, fit):
    class Old(callbacks.Callback):
        def on_batch_end(self, batch, logs=None):
            seen.append(logs)
            self.model.stop_training = len(seen) == 5

    seen = []
    history = fit(Old(), epochs=9).history
    assert history["loss"] == [seen[2]["loss"], seen[4]["loss"]] and type(seen[0]["loss"]) is float
    assert int(model.optimizer.iterations) == 5


def test_a_callback_may_evaluate_and_predict(model, data, fit):
    def look(epoch, logs):
        logs["again"] = model.evaluate(*data, verbose=0)[0]
        model.predict(data[0], batch_size=5, verbose=0)

    history = fit(callbacks.LambdaCallback(on_epoch_end=look), validation_data=data, epochs=2).history
    assert history["again"] == pytest.approx(history["val_loss"])


def test_a_list_serves_a_loop_of_ones_own(model, tmp_path):
    events, saver = [], callbacks.ModelCheckpoint(tmp_path / "{batch}.keras", save_freq=2)
    hooks = callbacks.CallbackList([recorder(events), saver], add_history=True, model=model, epochs=1)
    hooks.on_train_begin()
    for batch in range(3):
        hooks.on_batch_end(batch, {"loss": 1.0})
    hooks.on_epoch_end(epoch=0, logs={"loss": 1.0})
    assert events == ["train_begin", *(f"train_batch_end {batch}" for batch in range(3)), "epoch_end 0"]
    assert model.history.history == {"loss": [1.0]} and [path.name for path in tmp_path.iterdir()] == ["2.keras"]


def test_what_is_no_callback_is_refused(fit):
    with pytest.raises(TypeError, match="instances"):
        fit(callbacks.EarlyStopping)
    with pytest.raises(ValueError, match="on_epoch_ends"):
        callbacks.LambdaCallback(on_epoch_ends=print)


def test_a_batch_hook_behind_a_built_in_base_is_called(fit):
    class Counting(callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            seen.append(batch)

    class Both(callbacks.EarlyStopping, Counting):
        pass

    seen = []
    fit(Both("loss"))
    assert seen == [0, 1, 2]
