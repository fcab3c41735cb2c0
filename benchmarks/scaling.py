"""Times a GPT's training step in one plain process and on several ranks, with the same global batch.

Each job has one thread a rank, and reports its median epoch after a first one that compiles. The jobs take turns, and
the table has the median of the rounds.
"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
from processes import launcher

import mila


class Size(NamedTuple):
    vocabulary: int
    context: int
    width: int
    layers: int
    heads: int
    dtype: str


SIZES = {"gpt_small": Size(96, 128, 128, 4, 4, "float32"), "gpt2": Size(50257, 1024, 768, 12, 12, "mixed_bfloat16")}
BATCH, STEPS, EPOCHS = 16, 8, 6


def seconds_per_step(size):
    model = mila.applications.GPT2(*size[:5], dropout=0.0, dtype=size.dtype)
    model.compile(mila.optimizers.AdamW(), mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    ids = np.random.default_rng(0).integers(size.vocabulary, size=(BATCH * STEPS, size.context + 1))
    ends = []
    clock = mila.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(ids[:, :-1], ids[:, 1:], BATCH, epochs=EPOCHS, verbose=0, callbacks=[clock])
    return np.median(np.diff(ends)) / STEPS


def launch(ranks, model):
    command = [*launcher(ranks), sys.executable, __file__, "--model", model, "--job"]
    return float(subprocess.check_output(command, env=os.environ | {"MILA_THREADS": "1"}).split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=SIZES, default="gpt_small")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2], help="the sizes of the jobs")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--job", action="store_true", help="be one job, under a launcher of your own")
    args = parser.parse_args()
    if args.job:
        mila.distribution.set_distribution(mila.distribution.DataParallel())
        seconds = seconds_per_step(SIZES[args.model])
        if mila.distribution.rank() == 0:
            print(f"Seconds a step on {mila.get_device()}: {seconds}")
        return
    times = {ranks: [] for ranks in (0, *args.ranks)}
    for _, ranks in itertools.product(range(args.rounds), times):
        times[ranks].append(1e3 * launch(ranks, args.model))
    print("| Ranks | ms a step | Range | Speed-up |\n|---|---|---|---|")
    for ranks, found in times.items():
        step, speed_up = np.median(found), np.median(times[args.ranks[0]]) / np.median(found)
        print(f"| {ranks or 'no launcher'} | {step:.1f} | {min(found):.1f}–{max(found):.1f} | {speed_up:.2f}× |")


if __name__ == "__main__":
    main()
