#!/usr/bin/env python3
"""Time causal attention, forward and backward, in the cases that mila's own CUDA kernel takes, beside PyTorch's."""

import statistics

import numpy as np
import torch

import mila
from mila import ops
from mila.compiler import profile
from mila.ops import fused

CASES = [
    ("float32", (16, 128, 4, 32), 0.0),
    ("float32", (64, 256, 6, 64), 0.0),
    ("float32", (16, 1024, 12, 64), 0.0),
    ("bfloat16", (64, 256, 6, 64), 0.2),
]


def time_mila(dtype: str, shape: tuple[int, ...], dropout: float) -> float:
    def step(*heads: mila.Tensor) -> list[mila.Tensor]:
        key = ops.convert_to_tensor(1, "int64") if dropout else None
        with mila.GradientTape() as tape:
            out = fused.multi_head_attention(*heads, None, key, scale=shape[-1] ** -0.5, causal=True, dropout=dropout)
        return tape.gradient(out, heads, heads[0])

    heads = [ops.convert_to_tensor(x, dtype) for x in np.random.default_rng(0).standard_normal((3, *shape), "float32")]
    compiled, inputs = mila.jit(step).prepare(*heads)
    return 1e3 * sum(timing.seconds for timing in profile.time_operations(compiled.program, inputs))


def time_torch(dtype: str, shape: tuple[int, ...], dropout: float) -> float:
    heads = [
        torch.randn(shape, dtype=getattr(torch, dtype), device="cuda").transpose(1, 2).requires_grad_() for _ in "qkv"
    ]

    def step() -> None:
        out = torch.nn.functional.scaled_dot_product_attention(*heads, dropout_p=dropout, is_causal=True)
        torch.autograd.grad(out, heads, heads[0].detach())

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
        times = f"mila {time_mila(*case):7.3f} ms  torch {time_torch(*case):7.3f} ms"
        print(f"{case[0]:9}{case[1]!s:20}dropout {case[2]}  {times}")
