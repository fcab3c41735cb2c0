#!/usr/bin/env python3
"""Compare each workload's first 20 losses with those of Keras on JAX, from the same weights and batches.

AdamW's ε is 1e-12 on both sides, where its place in the formula no longer matters. Dropout is off, since the two
draw different numbers.
"""

import argparse
import os
from dataclasses import replace
from typing import Any

import numpy as np
from workloads import WORKLOADS, Workload

import mila

STEPS = 20


def without_dropout(layer: Any) -> Any:
    kind = type(layer)
    setting = {"Dropout": "rate", "MultiHeadAttention": "dropout"}.get(kind.__name__)
    return kind.from_config(layer.get_config() | {setting: 0.0}) if setting else layer


def train(framework: Any, work: Workload, weights: list[np.ndarray] | None) -> tuple[list[np.ndarray], np.ndarray]:
    framework.mixed_precision.set_global_policy("mixed_bfloat16" if work.bfloat16 else "float32")
    framework.utils.set_random_seed(0)
    model, (x, y) = work.model(framework), work.data()
    if any(isinstance(layer, framework.layers.Dropout) for layer in model.layers):
        model = framework.models.clone_model(model, clone_function=without_dropout)
    model(x[:1])
    weights = weights or model.get_weights()
    model.set_weights(weights)
    optimizer = framework.optimizers.AdamW(3e-4, epsilon=1e-12, global_clipnorm=work.clipnorm)
    model.compile(optimizer, framework.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = []
    for step in range(STEPS):
        rows = slice(step % work.steps * work.batch, (step % work.steps + 1) * work.batch)
        model.reset_metrics()
        losses.append(float(model.train_on_batch(x[rows], y[rows])))
    return weights, np.array(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--float32", action="store_true", help="run the bfloat16 workloads in float32")
    args = parser.parse_args()
    os.environ.update(KERAS_BACKEND="jax", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    import keras

    for name in args.workloads:
        work = replace(WORKLOADS[name], bfloat16=False) if args.float32 else WORKLOADS[name]
        weights, ours = train(mila, work, None)
        _, theirs = train(keras, work, weights)
        falls = f"mila {ours[0]:.4f} -> {ours[-1]:.4f}  keras {theirs[0]:.4f} -> {theirs[-1]:.4f}"
        print(f"{name:10} {falls}  largest relative gap {np.abs(ours / theirs - 1).max():.1e}")


if __name__ == "__main__":
    main()
