#!/usr/bin/env python3
"""Time attention on packed rows, forward and backward, beside the same as a dense mask in mila and in PyTorch."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import mila
from mila import ops


class Case(NamedTuple):
    dtype: str
    batch: int
    length: int
    heads: int
    depth: int
    causal: bool
    longest: int
    """Sequences have from an eighth of so many steps up to all."""

    def operands(self) -> list[np.ndarray]:
        shape = self.batch, self.length, self.heads, self.depth
        return [np.random.default_rng(seed).standard_normal(shape, "float32") for seed in range(3)]

    def segments(self) -> np.ndarray:
        lengths = np.random.default_rng(0).integers(self.longest // 8, self.longest, (self.batch, self.length))
        ends = np.cumsum(lengths, 1)
        return np.array([np.searchsorted(row, range(self.length), "right") + 1 for row in ends], "int32")

    def mask(self) -> np.ndarray:
        segments = self.segments()
        return segments[:, None, :, None] == segments[:, None, None, :]


CASES = {
    "cpu": [Case("float32", 4, 512, 4, 64, False, 128), Case("float32", 2, 2048, 4, 64, True, 512)],
    "cuda": [
        Case("float32", 16, 1024, 12, 64, True, 256),
        Case("bfloat16", 16, 512, 12, 64, False, 128),
        Case("bfloat16", 8, 2048, 16, 64, True, 512),
        Case("bfloat16", 8, 2048, 16, 64, True, 2048),
        Case("bfloat16", 2, 8192, 16, 128, True, 1024),
    ],
}


def milliseconds(step: Callable[[], object], wait: Callable[[], object]) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(10):
            step()
        wait()
        times.append(100 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def time_mila(case: Case, **hiding: np.ndarray) -> float:
    heads = [ops.convert_to_tensor(x, case.dtype) for x in case.operands()]
    options = {name: ops.convert_to_tensor(x) for name, x in hiding.items()}

    @mila.jit
    def step(heads: list[mila.Tensor], options: dict[str, mila.Tensor]) -> list[mila.Tensor]:
        with mila.GradientTape() as tape:
            out = ops.dot_product_attention(*heads, is_causal=case.causal, **options)
        return tape.gradient(out, heads, heads[0])

    return milliseconds(lambda: step(heads, options), mila.backend.get_context().synchronize)


def time_torch(case: Case, device: str, flex: bool) -> float:
    dtype = getattr(torch, case.dtype)
    heads = [torch.tensor(x, dtype=dtype, device=device).transpose(1, 2).requires_grad_() for x in case.operands()]
    if flex:
        ids = torch.tensor(case.segments(), device=device)

        def sees(sample: torch.Tensor, _: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
            same = ids[sample, query] == ids[sample, key]
            return same & (key <= query) if case.causal else same

        attend = torch.compile(flex_attention, dynamic=False)
        options = {"block_mask": create_block_mask(sees, case.batch, None, case.length, case.length, device)}
    else:
        attend, mask = torch.nn.functional.scaled_dot_product_attention, torch.tensor(case.mask(), device=device)
        options = {"attn_mask": mask.tril() if case.causal else mask}

    def step() -> None:
        torch.autograd.grad(attend(*heads, **options), heads, heads[0].detach())

    return milliseconds(step, getattr(torch, device).synchronize)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=CASES, default="cuda")
    device = parser.parse_args().device
    mila.set_device(device)
    torch.backends.cuda.matmul.allow_tf32 = True
    for case in CASES[device]:
        times = {
            "segments": time_mila(case, segments=case.segments()),
            "mask": time_mila(case, mask=case.mask()),
            "neither": time_mila(case),
            "torch mask": time_torch(case, device, flex=False),
        }
        if device == "cuda":
            times["torch flex"] = time_torch(case, device, flex=True)
        print(case, *(f"{name} {ms:.3f} ms" for name, ms in times.items()), sep="  ", flush=True)
