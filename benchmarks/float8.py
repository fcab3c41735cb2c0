"""Trains GPT-2 124M on a text in bfloat16 and in float8, from the same weights and batches, and compares the losses.

The text is given as GPT-2's token ids in uint16. One in every fifty runs of 4,096 ids is held out.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import mila

CONTEXT, PEAK_RATE, WARMUP_STEPS, EVALUATIONS = 1024, 6e-4, 200, 4


def validation_losses(mode, seen, held_out, args):
    mila.utils.set_random_seed(args.seed)
    model = mila.applications.GPT2(50257, CONTEXT, 768, 12, 12, dropout=0.0, dtype="mixed_bfloat16")
    if mode == "float8":
        model.quantize(mode)
    schedule = mila.optimizers.schedules.CosineDecay(
        0.0, args.steps - WARMUP_STEPS, 0.1, warmup_target=PEAK_RATE, warmup_steps=WARMUP_STEPS
    )
    optimizer = mila.optimizers.AdamW(schedule, weight_decay=0.1, beta_2=0.95, epsilon=1e-8, global_clipnorm=1.0)
    optimizer.exclude_from_weight_decay([weight for weight in model.weights if len(weight.shape) < 2])
    model.compile(optimizer, mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    history = model.fit(
        mila.utils.TokenDataset(seen, CONTEXT, args.batch, seed=args.seed),
        epochs=EVALUATIONS,
        steps_per_epoch=args.steps // EVALUATIONS,
        validation_data=mila.utils.TokenDataset(held_out, CONTEXT, args.batch, shuffle=False),
        verbose=0,
    )
    return np.array(history.history["val_loss"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", type=Path, help="a file of uint16")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    ids = np.fromfile(args.ids, "uint16")
    is_held_out = np.arange(len(ids)) // 4096 % 50 == 0
    losses = {}
    for mode in ("bfloat16", "float8"):
        start = time.perf_counter()
        losses[mode] = validation_losses(mode, ids[~is_held_out], ids[is_held_out], args)
        print(f"{mode:9}", *(f"{loss:7.4f}" for loss in losses[mode]), f"in {time.perf_counter() - start:.0f} s")
    print(f"{'gap':9}", *(f"{gap:+7.2%}" for gap in losses["float8"] / losses["bfloat16"] - 1))


if __name__ == "__main__":
    main()
