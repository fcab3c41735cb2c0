"""Measures each rank's memory on the CPU, for a GPT of 101 million parameters (405 MB) under AdamW. It needs Linux.

The figures are the largest rank's resident memory in MB, above what it held after training a tiny model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import launcher, resident_mb

import mila
from mila.backend.core import ranks
from mila.compiler.outdated import free_memory

IDS = np.random.default_rng(0).integers(1000, size=(24, 9))


def peak_of(function):
    free_memory()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    return function(), resident_mb(peak=True)


def gpt(width, layers, dtype):
    model = mila.applications.GPT2(1000, 8, width, layers, 8, dropout=0.0, dtype=dtype)
    model.compile(mila.optimizers.AdamW(), mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def fit(model, *callbacks):
    model.fit(IDS[:, :-1], IDS[:, 1:], 12, verbose=0, callbacks=list(callbacks))


def measure(args):
    file, found = Path(args.job, "model.weights.h5"), {}
    fit(tiny := gpt(64, 1, args.dtype))
    tiny.save_weights(file)
    free_memory()
    idle = resident_mb()
    model, found["Peak while built"] = peak_of(lambda: gpt(args.width, args.layers, args.dtype))
    model.optimizer.build(model.trainable_weights)
    free_memory()
    found["Weights and slots"] = resident_mb()
    model.save_weights(file)
    found["Peak while both are loaded"] = peak_of(lambda: model.load_weights(file))[1]
    found["Peak in training"] = peak_of(lambda: fit(model))[1]
    found["With a backup"] = peak_of(lambda: fit(model, mila.callbacks.BackupAndRestore(file.with_name("backup"))))[1]
    everyone = ranks.world.gather("reporting", {name: value - idle for name, value in found.items()})
    ranks.say(json.dumps({name: max(each[name] for each in everyone) for name in found}))


def launch(count, shard):
    with tempfile.TemporaryDirectory() as folder:
        command = [*launcher(count), sys.executable, __file__, *sys.argv[1:], "--job", folder]
        command += ["--shard", shard] if shard else []
        printed = subprocess.check_output(command, env=os.environ | {"MILA_THREADS": "1", "MILA_DEVICE": "cpu"})
    return json.loads(printed.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3, 4], help="the sizes of the jobs")
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--job", metavar="FOLDER", help="be one job, under a launcher of your own")
    parser.add_argument("--shard", choices=["optimizer", "weights"], help="for that job")
    args = parser.parse_args()
    if args.job:
        mila.distribution.set_distribution(mila.distribution.DataParallel(shard=args.shard))
        measure(args)
        return
    jobs = [(None, args.ranks[0]), *((shard, count) for shard in ("optimizer", "weights") for count in args.ranks)]
    for number, (shard, count) in enumerate(jobs):
        found = launch(count, shard)
        if not number:
            print(f"| `shard` | Ranks | {' | '.join(found)} |\n|{'---|' * (2 + len(found))}")
        print(f"| {shard} | {count} | {' | '.join(f'{value:.0f}' for value in found.values())} |", flush=True)


if __name__ == "__main__":
    main()
