#!/usr/bin/env python3
"""Time `predict` on one row of the `mlp` workload on the CPU, beside PyTorch's call under `no_grad`."""

import statistics
import timeit
from collections.abc import Callable

import torch
from workloads import WORKLOADS

import mila


def microseconds(call: Callable[[], object]) -> float:
    call()
    return 1e3 * statistics.median(timeit.repeat(call, number=1000, repeat=9))


if __name__ == "__main__":
    mila.set_device("cpu")
    work = WORKLOADS["mlp"]
    row, model, peer = work.data()[0][:1], work.model(mila), work.twin()
    print(f"mila  {microseconds(lambda: model.predict(row, verbose=0)):6.1f} µs")
    with torch.no_grad():
        tensor = torch.from_numpy(row)
        print(f"torch {microseconds(lambda: peer(tensor)):6.1f} µs")
