#!/usr/bin/env python3
"""Time attention on CUDA, forward and backward, beside PyTorch's."""

import statistics
from typing import NamedTuple

import numpy as np
import torch

import mila
from mila import ops
from mila.compiler import profile
from mila.ops import fused


class Case(NamedTuple):
    dtype: str
    batch: int
    length: int
    heads: int
    groups: int
    depth: int
    hidden: str
    """The keys that a query does not see: "later", "padding" or "none"."""
    dropout: float = 0.0
    bias: str = "none"
    """One that the samples share is "fixed", and one for each of them is "learned"."""

    def operands(self) -> list[np.ndarray]:
        shapes = [(self.batch, self.length, heads, self.depth) for heads in (self.heads, self.groups, self.groups)]
        return [np.random.default_rng(seed).standard_normal(shape, "float32") for seed, shape in enumerate(shapes)]

    def mask(self) -> np.ndarray | None:
        if self.bias != "none":
            shape = self.batch if self.bias == "learned" else 1, self.heads, self.length, self.length
            bias = np.random.default_rng(0).standard_normal(shape, "float32")
            return np.where(np.tri(self.length), bias, -np.inf) if self.hidden == "later" else bias
        lengths = np.random.default_rng(0).integers(1, self.length, (self.batch, 1, 1, 1))
        return np.arange(self.length) <= lengths if self.hidden == "padding" else None


CASES = [
    Case("float32", 16, 128, 4, 4, 32, "later"),
    Case("float32", 64, 256, 6, 6, 64, "later"),
    Case("float32", 16, 1024, 12, 12, 64, "later"),
    Case("bfloat16", 64, 256, 6, 6, 64, "later", 0.2),
    Case("bfloat16", 64, 128, 12, 12, 64, "padding", 0.1),
    Case("bfloat16", 128, 196, 6, 6, 64, "none"),
    Case("bfloat16", 8, 2048, 16, 4, 64, "later"),
    Case("bfloat16", 16, 1024, 12, 12, 64, "later", bias="fixed"),
    Case("bfloat16", 32, 512, 12, 12, 64, "none", bias="learned"),
]


def time_mila(case: Case) -> float:
    mask, learns = case.mask(), case.bias == "learned"
    mask = None if mask is None else ops.convert_to_tensor(mask, "bool" if case.bias == "none" else case.dtype)
    settings = {"scale": case.depth**-0.5, "causal": case.hidden == "later", "dropout": case.dropout}

    def step(*heads: mila.Tensor) -> list[mila.Tensor]:
        key = ops.convert_to_tensor(1, "int64") if case.dropout else None
        with mila.GradientTape() as tape:
            out = fused.multi_head_attention(*heads, mask, key, None, **settings, learns_mask=learns)
        return tape.gradient(out, [*heads, mask] if learns else heads, heads[0])

    heads = [ops.convert_to_tensor(x, case.dtype) for x in case.operands()]
    compiled, inputs = mila.jit(step).prepare(*heads)
    return 1e3 * sum(timing.seconds for timing in profile.time_operations(compiled.program, inputs))


def time_torch(case: Case) -> float:
    dtype = getattr(torch, case.dtype)
    heads = [torch.tensor(x, dtype=dtype, device="cuda").transpose(1, 2).requires_grad_() for x in case.operands()]
    mask, learns, causal = case.mask(), case.bias == "learned", case.hidden == "later" and case.bias == "none"
    if mask is not None:
        mask = torch.tensor(mask, dtype=None if case.bias == "none" else dtype, device="cuda", requires_grad=learns)

    def step() -> None:
        out = torch.nn.functional.scaled_dot_product_attention(
            *heads, mask, case.dropout, is_causal=causal, enable_gqa=case.groups < case.heads
        )
        torch.autograd.grad(out, [*heads, mask] if learns else heads, heads[0].detach())

    stream, graph, times = torch.cuda.Stream(), torch.cuda.CUDAGraph(), []
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(10):
            graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 10)
    return statistics.median(times)


if __name__ == "__main__":
    mila.set_device("cuda")
    torch.backends.cuda.matmul.allow_tf32 = True
    for case in CASES:
        print(f"{case}  mila {time_mila(case):7.3f} ms  torch {time_torch(case):7.3f} ms")
