"""Trains with backups, while something goes wrong on the last rank in step 7."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

import mila
from mila.graph import shards

mila.distribution.set_distribution(mila.distribution.DataParallel(shard=os.environ.get("SHARD")))
shards.SMALL = 16
mila.config.set_tf32(False)
folder, mishap, dropout = Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])
mishap = mishap if mila.distribution.rank() == mila.distribution.size() - 1 else "none"


def strike(*_):
    assert int(model.optimizer._iterations) >= int(os.environ.get("FROM_STEP", 0)), "It has not resumed."
    if int(model.optimizer._iterations) == 6 and mishap != "none":
        (folder / "time").write_text(str(time.time()))
        if mishap == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if mishap == "torn":
            os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        if mishap == "caught":
            raise ZeroDivisionError("The cause.")


mila.utils.set_random_seed(0)
ids, targets = np.random.randint(0, 9, (40, 3)), np.random.rand(40, 1)
stack = mila.layers.Embedding(9, 4), mila.layers.Dropout(dropout), mila.layers.Flatten(), mila.layers.Dense(1)
model = mila.Sequential(stack)
model.compile(mila.optimizers.Adam(0.01, gradient_accumulation_steps=4), "mse")
if mishap in ("raise", "exit", "short"):
    (folder / "time").write_text(str(time.time()))
if mishap == "raise":
    raise KeyError("The cause.")
if mishap == "exit":
    sys.exit()
if mishap == "short":
    ids, targets = ids[:-1], targets[:-1]
if sys.argv[2] == "fault":  # All ranks have the row, and the last one reads it.
    ids[27] = 99
callbacks = [
    mila.callbacks.BackupAndRestore(folder / "backup", 1 if sys.argv[2] == "fault" else 3, "DOUBLE" in os.environ),
    mila.callbacks.LambdaCallback(on_train_batch_begin=strike),
]
with suppress(ZeroDivisionError):
    shuffle = sys.argv[2] != "fault"
    rows = mila.data.Dataset.from_tensor_slices((ids, targets))
    data = (rows.shuffle(40).batch(4),) if os.environ.get("AS_DATASET") else (ids, targets, 4)
    logs = model.fit(*data, epochs=2, shuffle=shuffle, verbose=0, callbacks=callbacks).history
    weights = model.get_weights()
    if mila.distribution.rank() == 0:
        np.savez(folder / "result.npz", *weights, loss=logs["loss"])
