#!/usr/bin/env python3
"""Time the memory-bound operations inside GPT-2's training step, beside a plain pass over memory on the same device.

An operation's bytes are the fewest that it must move: each input read once, and each output written once. The
regions, which hold the norms, are counted together.
"""

import numpy as np
from workloads import WORKLOADS

import mila
from mila.compiler import profile
from mila.graph.regions import region

WORK = WORKLOADS["gpt2"]


def least_bytes(parameters: int, ids: np.ndarray) -> dict[str, int]:
    width, length, vocabulary = (WORK.sizes[name] for name in ("width", "length", "vocab"))
    activations, rows_in_use = 2 * ids.size * width, len(np.unique(ids)) + length
    return {
        "encoder": activations + 2 * rows_in_use * width,
        "encoder.backward": activations + 2 * 4 * rows_in_use * width,
        "softmax_cross_entropy_and_gradient": 2 * 2 * ids.size * vocabulary,
        "adamw": (4 * 4 + 3 * 4 + 2) * parameters,
    }


def main() -> None:
    mila.mixed_precision.set_global_policy("mixed_bfloat16")
    model = WORK.model(mila)
    model.compile("adamw", mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    x, y = np.random.default_rng(0).integers(0, WORK.sizes["vocab"], (2, WORK.batch, WORK.sizes["length"]), "int32")
    compiled, batch = model._train_program(x, y, WORK.batch)
    timings = profile.time_operations(compiled.program, batch)
    traffic = sum(node.settings["region"].traffic for node, _ in timings if node.op is region)
    copying = profile.bandwidth(compiled.program.context)
    print(f"{'plain pass':36}{'':11}{copying / 1e9:7.0f} GB/s")
    for name, size in (least_bytes(model.count_params(), x) | {"region": traffic}).items():
        time = sum(seconds for node, seconds in timings if node.op.label(node).partition("[")[0] == name)
        print(f"{name:36}{1e3 * time:8.3f} ms{size / time / 1e9:7.0f} GB/s{size / time / copying:6.0%}")


if __name__ == "__main__":
    main()
