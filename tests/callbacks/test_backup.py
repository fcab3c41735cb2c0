import itertools
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import mila
from mila import callbacks, layers

X = np.random.default_rng(0).normal(size=(37, 4)).astype("float32")
Y = X[:, :3].argmax(axis=1)


class Reshuffling(mila.utils.PyDataset):
    def __init__(self):
        self.rng, self.order = np.random.default_rng(0), np.arange(len(X))

    def __len__(self):
        return 5

    def __getitem__(self, index):
        rows = self.order[8 * index : 8 * index + 8]
        return X[rows], Y[rows]

    def on_epoch_end(self):
        self.rng.shuffle(self.order)


class Interrupt(callbacks.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_begin(self, batch, logs=None):
        if int(self.model.optimizer.iterations) == self.step:
            raise KeyboardInterrupt


class Counter(callbacks.Callback):
    epochs = 0

    def on_epoch_begin(self, epoch, logs=None):
        self.epochs += 1


DATA = {
    "arrays": lambda: {"x": X, "y": Y, "batch_size": 8},
    "short epochs": lambda: {"x": X, "y": Y, "batch_size": 5, "steps_per_epoch": 5},
    "dataset": lambda: {"x": Reshuffling()},
    "generator": lambda: {"x": itertools.cycle([(X[i::3], Y[i::3]) for i in range(3)]), "steps_per_epoch": 5},
}


def run(folder, *extra, data="arrays", policy="float32", seed=0, **options):
    """All that a run leaves behind."""
    mila.utils.set_random_seed(seed)
    mila.config.set_dtype_policy(policy)
    model = mila.Sequential([layers.Dense(8, "relu"), layers.Dropout(0.5), layers.Dense(3, "softmax")])
    model.compile("adamw", "sparse_categorical_crossentropy", metrics=["accuracy"])
    counter = Counter()
    hooks = [
        callbacks.BackupAndRestore(folder / "backup", **options),
        callbacks.LearningRateScheduler(lambda epoch, rate: rate * 3),
        callbacks.ReduceLROnPlateau(mode="max", factor=0.5, patience=2),
        callbacks.EarlyStopping(mode="max", patience=3, restore_best_weights=True),
        callbacks.CSVLogger(folder / "log.csv"),
        counter,
    ]
    history = model.fit(**DATA[data](), epochs=6, validation_data=(X, Y), callbacks=[*hooks, *extra], verbose=0)
    state = [variable.numpy().tobytes() for variable in (*model.variables, *model.optimizer.variables)]
    return (state, (folder / "log.csv").read_text(), counter.epochs), history.epoch


@cache
def unbroken(device, data="arrays", policy="float32"):
    """How often a run is backed up must not change it."""
    with tempfile.TemporaryDirectory() as folder, mila.device(device):
        left, epochs = run(Path(folder), data=data, policy=policy)
    assert epochs == [0, 1, 2, 3]
    return left


@pytest.mark.parametrize(
    "options, first_epoch",
    [
        ({}, 2),
        ({"save_freq": 4}, 2),
        ({"save_freq": 5}, 1),
        ({"save_freq": 7}, 1),
        ({"save_freq": 4, "policy": "mixed_float16"}, 2),
        ({"save_freq": 4, "policy": "bfloat16"}, 2),
        *(({"save_freq": every, "data": data}, 2) for data in list(DATA)[1:] for every in (4, "epoch")),
    ],
    ids=str,
)
def test_a_resumed_run_equals_an_unbroken_one(options, first_epoch, device, tmp_path):
    expected = unbroken(device, **{name: value for name, value in options.items() if name != "save_freq"})
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, Interrupt(13), **options)
    resumed, epochs = run(tmp_path, seed=1, **options)
    assert epochs[0] == first_epoch and resumed == expected
    assert not (tmp_path / "backup").exists()


def test_a_damaged_backup_is_refused_or_gives_way_to_the_one_before(tmp_path):
    expected, _ = run(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, Interrupt(13), double_checkpoint=True)
    latest, previous = sorted((tmp_path / "backup").iterdir())
    latest.write_bytes(latest.read_bytes()[:999])
    previous.rename(tmp_path / "aside")
    with pytest.raises((ValueError, OSError), match=latest.name):
        run(tmp_path)
    (tmp_path / "aside").rename(previous)
    with pytest.warns(UserWarning, match="before the last"):
        assert run(tmp_path, double_checkpoint=True) == (expected, [1, 2, 3])


def test_a_kept_backup_ends_the_next_run_at_once_and_other_files_stay(tmp_path):
    expected, _ = run(tmp_path, delete_checkpoint=False)
    (tmp_path / "backup" / "notes.txt").touch()
    assert run(tmp_path) == (expected, [])
    assert [path.name for path in (tmp_path / "backup").iterdir()] == ["notes.txt"]
