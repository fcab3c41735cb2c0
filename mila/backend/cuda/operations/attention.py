"""Attention: cuDNN's kernels for the 16-bit cases where they are faster, and our own for all others."""

import math
from typing import Any

from mila import dtypes
from mila.backend.contracts.attention import Attention
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register, strides
from mila.backend.cuda.operations.cudnn_attention import Operands, Problem, ThroughCudnn
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import Kernel
from mila.backend.cuda.runtime.tf32 import uses_tf32

_TILE, THREADS, _MEAN_GROUP = 64, 128, 8


class Tiled:
    def __init__(self, operation: Operation[CudaContext], problem: Problem, segments: Spec | None) -> None:
        self.context, self.dtype = operation.context, operation.dtype
        self.problem = problem
        self.sizes = sizes = problem.sizes
        self.width = 1 if sizes.depth % 4 or sizes.value_depth % 4 else 4
        self.widest = max(sizes.depth, sizes.value_depth)
        self.chunk = 64 if self.widest > 32 and self.context.shared_bytes >= 72 << 10 else 32
        self.log_sums = operation.saved(sizes.rows)
        self.means = self.log_sums and operation.scratch(sizes.rows)
        self.spans = operation.scratch((*segments.shape, 2), "int32") if segments else None

    def _kernel(self, function: str, tiles: int, *switches: bool) -> Kernel:
        is_one_tile = max(self.sizes.queries, self.sizes.keys) <= _TILE
        multiplications = math.prod(self.sizes.scores) * self.sizes.depth if is_one_tile else math.inf
        tf32 = uses_tf32(self.context, multiplications, training=self.log_sums is not None)
        tensor_cores = tf32 or (self.dtype in dtypes.HALVES and self.context.supports("tf32"))
        problem = self.problem
        scoring = self.dtype if problem.adds_mask else "bool", problem.cap > 0, problem.dropout > 0
        variant = self.dtype, self.width, self.chunk, tensor_cores, *scoring, self.spans is not None, *switches
        shared_bytes = 4 * _TILE * (tiles * (self.chunk + 4) + 2)
        return self.context.kernel("attention.cu", function, *variant, shared_bytes=shared_bytes)

    def describe(
        self, mask: Any, key: Any, segments: Any, starts: Buffer | None = None, window: int = 0
    ) -> tuple[Any, ...]:
        sizes, problem = self.sizes, self.problem
        masking = problem.causal, mask, strides.broadcast(mask.shape if mask else (), sizes.scores)
        scoring = problem.scale, problem.cap, problem.dropout
        return *sizes.layout, *masking, key, segments, self.spans, starts, window, *scoring

    def _locate(self, segments: Buffer | None) -> None:
        if segments and self.spans:
            self.context.clear(self.spans)
            kernel = self.context.kernel("attention.cu", "find_spans", segments.dtype)
            kernel.for_each(segments.size, self.spans, segments, self.sizes.keys)

    def forward(self, out: Buffer, inputs: Operands, mask: Any, key: Any, segments: Buffer | None) -> None:
        self._locate(segments)
        self.attend(out, self.sizes.unpack(*inputs), self.describe(mask, key, segments))

    def attend(self, out: Buffer, inputs: Operands, problem: tuple[Any, ...], is_cached: bool = False) -> None:
        (batch, heads, queries), value_depth = self.sizes.rows, self.sizes.value_depth
        grid = batch * heads, ceil_div(queries, _TILE), ceil_div(value_depth, self.chunk)
        self._kernel("attend", 3, is_cached)(grid, THREADS, out, self.log_sums, inputs, problem)

    def backward(
        self,
        gradients: Operands,
        dmask: Any,
        dout: Buffer,
        inputs: Operands,
        mask: Any,
        key: Any,
        out: Buffer,
        segments: Buffer | None,
    ) -> None:
        (batch, heads, queries, keys), value_depth = self.sizes.scores, self.sizes.value_depth
        if dmask and (self.problem.causal or segments):
            self.context.clear(dmask)
        self._locate(segments)
        kernel = self.context.kernel("attention.cu", "mean_gradients", self.dtype, self.width)
        kernel.for_each(batch * heads * queries * _MEAN_GROUP, self.means, dout, out, heads, queries, value_depth)
        grid = batch * heads, ceil_div(keys, _TILE) + ceil_div(queries, _TILE), ceil_div(self.widest, self.chunk)
        gradients, inputs = self.sizes.unpack(*gradients), self.sizes.unpack(*inputs)
        arguments = gradients, dmask, dout, self.log_sums, self.means, inputs, self.describe(mask, key, segments)
        self._kernel("attend_backward", 4, self.sizes.sharers > 1)(grid, THREADS, *arguments)


@register("multi_head_attention", "cuda")
class MultiHeadAttention(Operation[CudaContext]):
    def build(
        self,
        q: Spec,
        k: Spec | None,
        v: Spec | None,
        mask: Spec | None,
        key: Spec | None,
        segments: Spec | None,
        *,
        scale: float,
        causal: bool,
        dropout: float,
        exact_dropout: bool = True,
        cap: float = 0.0,
        learns_mask: bool = False,
    ) -> None:
        problem = Problem(
            sizes=Attention.of(q, k, v),
            mask_shape=mask.shape if mask else None,
            adds_mask=mask is not None and mask.dtype != "bool",
            learns_mask=learns_mask,
            causal=causal,
            scale=float(scale),
            cap=float(cap),
            dropout=float(dropout),
        )
        library = None if segments or (dropout and exact_dropout) else ThroughCudnn.where_faster(self, problem)
        self.kernels = library or Tiled(self, problem, segments)

    def forward(self, out: Buffer, q: Buffer, k: Any, v: Any, mask: Any, key: Any, segments: Any) -> None:
        self.kernels.forward(out, (q, k, v), mask, key, segments)

    def backward(self, dq: Any, dk: Any, dv: Any, dmask: Buffer | None, dout: Buffer, *reads: Any) -> None:
        q, k, v, mask, key, segments, out = reads
        assert dmask is None or self.kernels.problem.learns_mask
        self.kernels.backward((dq, dk, dv), dmask, dout, (q, k, v), mask, key, out, segments)
