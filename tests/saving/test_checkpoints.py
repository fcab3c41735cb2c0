import ml_dtypes
import numpy as np
import pytest

import mila
from mila import layers, optimizers
from mila.random import seeds
from mila.saving import checkpoints
from tests.saving.samples import X, bits, regressor, save, trained


def test_a_checkpoint_holds_the_whole_run(tmp_path, device):
    path, original = tmp_path / "backup.weights.h5", trained(regressor())
    original.optimizer.learning_rate = 0.003
    arrays = [np.arange(3), np.ones((), "float32"), np.zeros((0, 2)), np.ones(2, ml_dtypes.bfloat16)]
    checkpoints.write(original, path, {"epoch": np.int64(2), "best": -np.inf, "inner": {"arrays": arrays, "no": None}})
    random_state = seeds.get_state()

    restored = regressor(1)
    progress = checkpoints.read(restored, path)
    assert (bits(restored), seeds.get_state()) == (bits(original), random_state)
    for read, written in zip(progress["inner"].pop("arrays"), arrays, strict=True):
        np.testing.assert_array_equal(read, written, strict=True)
    assert progress == {"epoch": 2, "best": -np.inf, "inner": {"no": None}}


def test_a_stateful_layer_goes_on_from_where_it_was(tmp_path):
    original, restored = (
        mila.Sequential([mila.Input(batch_shape=(4, 4, 4)), mila.layers.LSTM(3, stateful=True)]) for _ in range(2)
    )
    steps = X.reshape(4, 4, 4)
    original(steps)
    checkpoints.write(original, tmp_path / "backup", {})
    checkpoints.read(restored, tmp_path / "backup")
    np.testing.assert_array_equal(restored(steps), original(steps))


def test_another_optimizer_is_refused_before_anything_changes(tmp_path):
    checkpoints.write(trained(regressor()), tmp_path / "backup", {})
    model = trained(regressor(1, optimizers.SGD()))
    before = bits(model)
    with pytest.raises(ValueError, match="does not fit SGD"):
        checkpoints.read(model, tmp_path / "backup")
    assert bits(model) == before


def test_a_plain_weights_file_is_no_checkpoint(tmp_path):
    with pytest.raises(ValueError, match="not a backup"):
        checkpoints.read(regressor(), save(regressor(), tmp_path / "m.weights.h5"))


def test_progress_keeps_keys_that_are_no_strings(tmp_path):
    model, progress = mila.Sequential([mila.Input((1,)), layers.Dense(1)]), {"by_epoch": {np.int64(0): 0.5, (1, 2): 3}}
    checkpoints.write(model, tmp_path / "backup.h5", progress)
    assert checkpoints.read(model, tmp_path / "backup.h5") == progress
