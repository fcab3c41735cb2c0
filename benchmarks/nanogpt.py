"""Repeats nanoGPT's two runs on the characters of Tiny Shakespeare, and reports validation loss and time.

The last tenth of the text is held out, and all of it is evaluated every 250 steps. The time runs from making the
model to the last evaluation, with tracing and any compiling of kernels.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mila

PEAK_RATE, LAST_RATE, WARMUP_STEPS, STEPS_PER_EVALUATION = 1e-3, 1e-4, 100, 250


class Run(NamedTuple):
    layers: int
    heads: int
    width: int
    context: int
    batch: int
    steps: int
    dropout: float
    dtype: str
    published_loss: float


RUNS = {
    "cpu": Run(4, 4, 128, 64, 12, 2000, 0.0, "float32", 1.88),
    "gpu": Run(6, 6, 384, 256, 64, 5000, 0.2, "mixed_bfloat16", 1.4697),
}


def train(run, ids):
    sizes = int(ids.max()) + 1, run.context, run.width, run.layers, run.heads
    model = mila.applications.GPT2(*sizes, dropout=run.dropout, use_bias=False, dtype=run.dtype)
    schedule = mila.optimizers.schedules.CosineDecay(
        0.0, run.steps - WARMUP_STEPS, LAST_RATE / PEAK_RATE, warmup_target=PEAK_RATE, warmup_steps=WARMUP_STEPS
    )
    optimizer = mila.optimizers.AdamW(schedule, weight_decay=0.1, beta_2=0.99, epsilon=1e-8, global_clipnorm=1.0)
    optimizer.exclude_from_weight_decay([weight for weight in model.weights if len(weight.shape) < 2])
    model.compile(optimizer, mila.losses.SparseCategoricalCrossentropy(from_logits=True))

    seen, held_out = np.split(ids, [len(ids) * 9 // 10])
    batches = mila.utils.TokenDataset(seen, run.context, run.batch)
    history = model.fit(
        batches,
        epochs=run.steps // STEPS_PER_EVALUATION,
        steps_per_epoch=STEPS_PER_EVALUATION,
        validation_data=mila.utils.TokenDataset(held_out, run.context, run.batch, shuffle=False),
        verbose=2,
    )
    return history.history["val_loss"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=RUNS, required=True, help="which of the two configurations")
    parser.add_argument("--text", type=Path, required=True, metavar="FILE", help="Tiny Shakespeare")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    _, ids = np.unique(list(args.text.read_text(encoding="utf-8-sig")), return_inverse=True)
    mila.utils.set_random_seed(args.seed)

    run, start = RUNS[args.size], time.perf_counter()
    losses = train(run, ids)
    print(
        f"{mila.get_device()}: {run.steps} steps in {time.perf_counter() - start:.1f} s. Validation loss: best "
        f"{min(losses):.4f}, last {losses[-1]:.4f}, nanoGPT's {run.published_loss}."
    )


if __name__ == "__main__":
    main()
