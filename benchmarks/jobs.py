#!/usr/bin/env python3
"""Work that does not look like a benchmark, in mila and in plain PyTorch. Prints one JSON object a line.

ragged      a training step of an encoder whose batches are padded to their longest row
eager_call  a small model, called on one row
eager_tape  a training step under a gradient tape, not compiled
new_length  what a 12-block encoder's first steps at a length cost beyond later ones (mila only)
shapes      the process's memory while a model meets 2,000 shapes (mila only)
long_cell   a cell of the user's own over 200 and 2,000 steps (mila only)
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from families import dense, recurrent, transformer
from processes import resident_mb

GPU = bool(shutil.which("nvidia-smi"))
DEPTH, WIDTH, HEADS, ROWS = (12, 768, 12, 32) if GPU else (4, 128, 4, 8)
VOCAB, CALLS = 8000, 200
Rows = Iterator[dict[str, float]]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timed(epoch: Callable[[], object], steps: int) -> Rows:
    first, *later = (seconds(epoch) for _ in range(4))
    yield {"step_ms": 1e3 * statistics.median(later) / steps, "first_s": first}


def ragged_batch(rng: np.random.Generator, length: int) -> tuple[np.ndarray, np.ndarray]:
    kept = np.arange(length) < rng.integers(10, length + 1, (ROWS, 1))
    return kept * rng.integers(1, VOCAB, (ROWS, length)), rng.integers(0, 10, ROWS)


def ragged_batches() -> list[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    return [ragged_batch(rng, length) for length in rng.integers(20, 129, 60)]


def compiled(model: Any) -> Any:
    import mila

    model.compile("adamw", mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def encoder(depth: int) -> Any:
    import mila

    mila.mixed_precision.set_global_policy("mixed_bfloat16" if GPU else "float32")
    return compiled(transformer.bert(mila, depth, WIDTH, HEADS, None, VOCAB))


def torch_step(model: Any) -> Callable[..., Any]:
    import torch

    device = "cuda" if GPU else "cpu"
    optimizer = torch.optim.AdamW(model.to(device).parameters(), fused=True)

    def step(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=GPU):
            loss = torch.nn.functional.cross_entropy(model(x.to(device)), y.to(device).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def ragged_in_mila() -> Rows:
    model, batches = encoder(DEPTH), ragged_batches()
    return timed(lambda: model.fit((batch for batch in batches), verbose=0), len(batches))


def ragged_in_torch() -> Rows:
    import torch
    from families.transformer_torch import Bert

    step, batches = torch_step(Bert(DEPTH, WIDTH, HEADS, 1, VOCAB)), ragged_batches()
    return timed(lambda: sum(step(*map(torch.from_numpy, batch)) for batch in batches).item(), len(batches))


def eager_in_mila(trains: bool) -> Rows:
    import mila

    model, optimizer = dense.mlp(mila, (32,), (64, 64)), mila.optimizers.AdamW()
    loss_of = mila.losses.SparseCategoricalCrossentropy(from_logits=True)
    x, y = mila.ops.ones((32 if trains else 1, 32)), mila.ops.zeros(32, "int32")

    def step() -> object:
        with mila.GradientTape() as tape:
            loss = loss_of(y, model(x, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    return timed(lambda: [np.asarray(step() if trains else model(x)) for _ in range(CALLS)], CALLS)


def eager_in_torch(trains: bool) -> Rows:
    import torch
    from families.dense_torch import mlp

    model, device = mlp((32,), (64, 64)), "cuda" if GPU else "cpu"
    step, x, y = torch_step(model), torch.ones(32 if trains else 1, 32, device=device), torch.zeros(32, device=device)
    return timed(lambda: [(step(x, y) if trains else model(x).detach()).cpu() for _ in range(CALLS)], CALLS)


def new_length() -> Rows:
    model, rng, costs = encoder(12), np.random.default_rng(0), []
    for length in rng.permutation(np.arange(20, 129))[:40]:
        step = partial(model.train_on_batch, *ragged_batch(rng, length))
        first, second, *later = (seconds(step) for _ in range(4))
        costs.append(1e3 * (first + second - 2 * min(later)))
    yield {"median_ms": statistics.median(costs[10:]), "mean_ms": statistics.mean(costs[10:])}


def shapes() -> Rows:
    import mila

    model = compiled(transformer.bert(mila, 1, 16, 2, None, 50))
    sizes = np.random.default_rng(0).permutation([(rows, length) for rows in range(1, 21) for length in range(1, 101)])
    for count, (rows, length) in enumerate(sizes, 1):
        model.train_on_batch(np.ones((rows, length), "int32"), np.zeros(rows, "int32"))
        if count % 500 == 0:
            yield {"shapes": count, "host_mb": resident_mb()}


def long_cell(length: int) -> Rows:
    import mila

    mila.utils.set_random_seed(0)  # From some weights, the gradient explodes over 2,000 steps.
    x, y = np.ones((10 * 32, length), "int32"), np.zeros(10 * 32, "int32")
    start = time.perf_counter()
    model = compiled(recurrent.cell(mila, 1000, length, 32, 64))
    model.train_on_batch(x[:32], y[:32])
    first = time.perf_counter() - start
    (row,) = timed(lambda: model.fit(x, y, batch_size=32, verbose=0), 10)
    lines: list[str] = []
    model.explain(x, y, batch_size=32, print_fn=lines.append)
    working = float(lines[-1].split(" MB of working")[0].split()[-1])
    yield {"length": length, "step_ms": row["step_ms"], "first_s": first, "working_mb": working}


JOBS: dict[str, dict[str, Callable[[], Rows]]] = {
    "ragged": {"mila": ragged_in_mila, "torch": ragged_in_torch},
    "eager_call": {"mila": partial(eager_in_mila, False), "torch": partial(eager_in_torch, False)},
    "eager_tape": {"mila": partial(eager_in_mila, True), "torch": partial(eager_in_torch, True)},
    "new_length": {"mila": new_length},
    "shapes": {"mila": shapes},
    "long_cell": {"short": partial(long_cell, 200), "long": partial(long_cell, 2000)},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    for job in args.jobs:
        if args.child:
            for row in JOBS[job][args.child]():
                print(json.dumps({"job": job, "runner": args.child, **row}), flush=True)
        else:
            for runner in JOBS[job]:
                subprocess.run([sys.executable, __file__, job, "--child", runner], check=True)
