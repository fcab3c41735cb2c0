"""A resumed run's callbacks know what they knew."""

from collections import defaultdict, deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_equal

import mila
from mila import callbacks


class Average:
    def __init__(self):
        self.total = np.float32(0)


class Diary(callbacks.Callback):
    def __init__(self, losses, setting, kill_at=None):
        self.losses, self.setting, self.kill_at = losses, setting, kill_at
        self.recent, self.by_name, self.odd = deque(maxlen=2), defaultdict(list), set()
        self.average, self.box = Average(), SimpleNamespace(count=0)
        self.rng, self.sum, self.steps = np.random.default_rng(0), np.zeros(2), mila.Variable(0.0)

    def on_train_begin(self, logs=None):
        self.began = self.setting

    def on_epoch_begin(self, epoch, logs=None):
        if epoch == self.kill_at:
            raise KeyboardInterrupt

    def on_epoch_end(self, epoch, logs=None):
        self.losses.append(logs["loss"])
        self.recent.append((epoch, self.rng.random()))
        self.by_name[f"__{epoch}__"].append(epoch)
        self.odd |= {epoch % 2}
        self.average.total += np.float32(0.1)
        self.box.count += 1
        self.sum += epoch
        self.steps.assign_add(1.0)
        if epoch == 0:
            self.first = {0: self.model.get_weights(), "path": Path("a"), "tensor": mila.ops.ones(2)}

    def state(self):
        kinds = [type(value) for value in (self.recent[0], self.average.total, *self.first.values())]
        numbers = self.average.total, self.box.count, self.sum, float(self.steps), self.first[0]
        return self.losses, list(self.recent), dict(self.by_name), self.odd, kinds, numbers


def test_what_changed_comes_back_and_settings_are_new(model, fit, tmp_path):
    def run(diary):
        model.set_weights(start)
        mila.utils.set_random_seed(0)
        fit(diary, callbacks.BackupAndRestore(tmp_path / "backup"), epochs=4)
        return diary

    start, losses = model.get_weights(), []
    expected = run(Diary([], "old")).state()
    with pytest.raises(KeyboardInterrupt):
        run(Diary([], "old", kill_at=3))
    resumed = run(Diary(losses, "new"))
    assert_equal(resumed.state(), expected)
    assert resumed.losses is losses and (resumed.setting, resumed.began) == ("new", "new")
