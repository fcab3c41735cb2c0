"""The methods that subclasses of Keras's callbacks override."""

import numpy as np
import pytest

from mila import callbacks


def test_get_monitor_value_needs_no_metric_in_the_logs(fit):
    class Scripted(callbacks.EarlyStopping):
        def get_monitor_value(self, logs):
            return scores.pop(0)

    scores = [3, None, np.float32(2), 2.5, 0]
    assert fit(stopping := Scripted(), epochs=5).epoch == [0, 1, 2, 3]
    assert stopping.best == 2


@pytest.mark.parametrize("mode, values", [("min", [3, 2, 1.9, 0]), ("max", [1, 2, 2.1, 9])])
def test_a_comparison_as_subclasses_spell_it(fit, script, mode, values):
    class Own(callbacks.EarlyStopping):
        def _is_improvement(self, value, reference):
            seen.append(reference is None or bool(self.monitor_op(value - self.min_delta, reference)))
            return seen[-1]

    seen = []
    assert len(fit(script(values), Own(min_delta=0.5, mode=mode), epochs=4).epoch) == 3
    assert seen[-1] is False


def test_an_assigned_comparison_decides(fit, script):
    stopping = callbacks.EarlyStopping()
    stopping.monitor_op = np.greater
    assert len(fit(script([1, 2, 3, 0, 9]), stopping, epochs=5).epoch) == 4


def test_a_cooldown_of_ones_own(model, fit, script):
    class Never(callbacks.ReduceLROnPlateau):
        def in_cooldown(self):
            return True

    fit(script([1, 1, 1]), Never(patience=0), epochs=3)
    assert float(model.optimizer.learning_rate) == 0.125


def test_when_and_where_a_checkpoint_is_saved(fit, tmp_path):
    class Odd(callbacks.ModelCheckpoint):
        def _save_model(self, epoch, batch, logs):
            if epoch % 2:
                super()._save_model(epoch, batch, logs)

        def _get_file_path(self, epoch, batch, logs):
            return super()._get_file_path(10 * epoch, batch, logs)

    fit(Odd(tmp_path / "{epoch}.keras"), epochs=4)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["11.keras", "31.keras"]


def test_an_override_that_nothing_would_call_is_refused(fit, tmp_path):
    class Own(callbacks.ModelCheckpoint):
        def _should_save_on_batch(self, batch):
            return True

    with pytest.raises(ValueError, match="Own replaces `_should_save_on_batch`"):
        fit(Own(tmp_path / "m.keras"))


@pytest.mark.parametrize("as_list", [False, True])
def test_batch_hooks_are_called_once_for_steps_per_execution(device, model, data, tmp_path, as_list):
    def note(name):
        return lambda batch, logs: calls.append((name, batch, len(logs["outputs"]) if "outputs" in logs else None))

    calls, (x, y) = [], data
    model.compile("sgd", "mse", steps_per_execution=4)
    hooks = {f"on_{phase}_batch_{at}": note(at) for phase in ("train", "predict") for at in ("begin", "end")}
    listed = [callbacks.LambdaCallback(**hooks), callbacks.ModelCheckpoint(tmp_path / "{batch}.keras", save_freq=3)]
    arrays = [list(zip(np.split(x, 6), np.split(y, 6), strict=True))] if as_list else data
    model.fit(*arrays, batch_size=2, verbose=0, callbacks=listed)
    assert calls == [("begin", 0, None), ("end", 3, None), ("begin", 4, None), ("end", 7, None)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["3.keras", "6.keras"]
    model.predict(x, batch_size=2, verbose=0, callbacks=listed[:1])
    assert calls[4:] == [("begin", 0, None), ("end", 3, 8), ("begin", 4, None), ("end", 7, 4)]
