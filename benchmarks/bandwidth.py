#!/usr/bin/env python3
"""Time the memory-bound operations inside GPT-2's training step, beside a plain pass over memory on the same device.

An operation's bytes are the fewest that it must move: each input read once, and each output written once.
"""

import statistics
from collections import defaultdict

import numpy as np
from workloads import WORKLOADS

import mila
from mila.compiler import profile

WORK = WORKLOADS["gpt2"]


def least_bytes(parameters: int, ids: np.ndarray) -> dict[str, int]:
    width, length, vocabulary = (WORK.sizes[name] for name in ("width", "length", "vocab"))
    activations, rows_in_use = 2 * ids.size * width, len(np.unique(ids)) + length
    return {
        "encoder": activations + 2 * rows_in_use * width,
        "encoder.backward": activations + 2 * 4 * rows_in_use * width,
        "layer_norm": 2 * activations,
        "layer_norm.backward": 4 * activations,
        "softmax_cross_entropy_and_gradient": 2 * 2 * ids.size * vocabulary,
        "adamw": (4 * 4 + 3 * 4 + 2) * parameters,
    }


def main() -> None:
    mila.mixed_precision.set_global_policy("mixed_bfloat16")
    model = WORK.model(mila)
    model.compile("adamw", mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    x, y = np.random.default_rng(0).integers(0, WORK.sizes["vocab"], (2, WORK.batch, WORK.sizes["length"]), "int32")
    compiled, batch = model._train_program(x, y, WORK.batch)
    seconds = defaultdict(list)
    for node, time in profile.time_operations(compiled.program, batch):
        seconds[node.op.label(node)].append(time)
    copying = profile.bandwidth(compiled.program.context)
    print(f"{'plain pass':36}{'':11}{copying / 1e9:7.0f} GB/s")
    for name, size in least_bytes(model.count_params(), x).items():
        time = statistics.median(seconds[name])
        print(f"{name:36}{1e3 * time:8.3f} ms{size / time / 1e9:7.0f} GB/s{size / time / copying:6.0%}")


if __name__ == "__main__":
    main()
