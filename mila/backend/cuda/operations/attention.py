"""Attention: cuDNN's kernels for the plain 16-bit cases, where they are faster, and our own for all others."""

import math
from typing import Any

from mila import dtypes
from mila.backend.contracts.attention import Attention
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register, strides
from mila.backend.cuda.runtime import cudnn
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import Kernel
from mila.backend.cuda.runtime.tf32 import uses_tf32

_TILE, _THREADS, _MEAN_GROUP = 64, 128, 8
Heads = tuple[Any, Any, Any]
"""Queries, keys and values, or their gradients."""


class _Tiled:
    def __init__(
        self, operation: Operation[CudaContext], sizes: Attention, scale: float, causal: bool, dropout: float
    ) -> None:
        self.context, self.dtype, self.sizes = operation.context, operation.dtype, sizes
        self.scale, self.causal, self.dropout = float(scale), causal, float(dropout)
        self.width = 1 if sizes.depth % 4 or sizes.value_depth % 4 else 4
        self.widest = max(sizes.depth, sizes.value_depth)
        self.chunk = 64 if self.widest > 32 and self.context.shared_bytes >= 72 << 10 else 32
        self.log_sums = operation.saved(sizes[:3])
        self.means = self.log_sums and operation.scratch(sizes[:3])

    def _kernel(self, function: str, tiles: int) -> Kernel:
        tiles_of_scores = math.prod(ceil_div(length, _TILE) for length in self.sizes[2:4])
        tf32 = uses_tf32(
            self.context, math.prod(self.sizes[:5]) if tiles_of_scores == 1 else math.inf, self.log_sums is not None
        )
        tensor_cores = tf32 or (self.dtype in dtypes.HALVES and self.context.architecture >= 80)
        variant = self.dtype, self.width, self.chunk, tensor_cores, self.dropout > 0
        return self.context.kernel(
            "attention.cu", function, *variant, shared_bytes=4 * _TILE * (tiles * (self.chunk + 4) + 2)
        )

    def _problem(self, mask: Buffer | None, key: Buffer | None) -> tuple[Any, ...]:
        sizes = self.sizes
        masking = self.causal, mask, strides.broadcast(mask.shape if mask else (), sizes[:4])
        return *sizes[1:6], sizes.sharers, *sizes.strides, *masking, key, self.scale, self.dropout

    def forward(self, out: Buffer, inputs: Heads, mask: Buffer | None, key: Buffer | None) -> None:
        batch, heads, queries, _, _, value_depth = self.sizes[:6]
        grid = batch * heads, ceil_div(queries, _TILE), ceil_div(value_depth, self.chunk)
        self._kernel("attend", 3)(grid, _THREADS, out, self.log_sums, inputs, self._problem(mask, key))

    def backward(self, gradients: Heads, dout: Buffer, inputs: Heads, mask: Any, key: Any, out: Buffer) -> None:
        batch, heads, queries, keys, _, value_depth = self.sizes[:6]
        kernel = self.context.kernel("attention.cu", "mean_gradients", self.dtype, self.width)
        kernel.for_each(batch * heads * queries * _MEAN_GROUP, self.means, dout, out, heads, queries, value_depth)
        grid = batch * heads, ceil_div(keys, _TILE) + ceil_div(queries, _TILE), ceil_div(self.widest, self.chunk)
        arguments = gradients, dout, self.log_sums, self.means, inputs, self._problem(mask, key)
        self._kernel("attend_backward", 4)(grid, _THREADS, *arguments)


def _layouts(sizes: Attention) -> list[tuple[strides.Ints, strides.Ints]]:
    """The shapes and strides by which cuDNN sees q, k, v and the result, in place."""
    batch, heads, queries, keys, depth, value_depth, groups, _ = sizes
    shapes = [
        (batch, heads, queries, depth),
        (batch, groups, keys, depth),
        (batch, groups, keys, value_depth),
        (batch, heads, queries, value_depth),
    ]
    steps = *sizes.strides, heads * value_depth
    return [(shape, (shape[2] * step, shape[3], step, 1)) for shape, step in zip(shapes, steps, strict=True)]


def _statistics(sizes: Attention) -> tuple[strides.Ints, strides.Ints, str]:
    return (*sizes[:3], 1), strides.contiguous((*sizes[:3], 1)), "float32"


def _describe_forward(graph: cudnn.Graph, sizes: Attention, scale: float, causal: bool, training: bool) -> None:
    *inputs, result = _layouts(sizes)
    q, k, v = (graph.input(*layout) for layout in inputs)
    out, statistics = graph.ops.sdpa(q, k, v, generate_stats=training, attn_scale=scale, use_causal_mask=causal)
    graph.output(out, *result)
    if training:
        graph.output(statistics, *_statistics(sizes))


def _describe_backward(graph: cudnn.Graph, sizes: Attention, scale: float, causal: bool) -> None:
    layouts = _layouts(sizes)
    inputs = [*(graph.input(*layout) for layout in (*layouts, layouts[3])), graph.input(*_statistics(sizes))]
    gradients = graph.ops.sdpa_backward(
        *inputs, attn_scale=scale, use_causal_mask=causal, use_deterministic_algorithm=True
    )
    for gradient, layout in zip(gradients, layouts, strict=False):
        graph.output(gradient, *layout)


class _ThroughCudnn:
    def __init__(self, operation: Operation[CudaContext], sizes: Attention, graphs: list[cudnn.Graph]) -> None:
        self.graphs, self.statistics = graphs, operation.saved(sizes[:3])
        self.workspace = operation.scratch((max(graph.workspace_bytes for graph in graphs),), "uint8")
        if operation.training and sizes.operands > 1:
            held = [(sizes.batch * steps[0],) for _, steps in _layouts(sizes)[: sizes.operands]]
            q, k, v = [operation.scratch(shape, operation.dtype) for shape in held] + [None] * (3 - sizes.operands)
            self.sizes, self.unwanted = sizes, (q, k, v)

    @classmethod
    def where_faster(
        cls, operation: Operation[CudaContext], sizes: Attention, scale: float, causal: bool
    ) -> "_ThroughCudnn | None":
        context, dtype, training = operation.context, operation.dtype, operation.training
        fits = sizes.depth == sizes.value_depth <= 128 and sizes.depth % 8 == 0 and context.architecture >= 80
        if dtype not in dtypes.HALVES or not fits or min(sizes.queries, sizes.keys) < 128:
            return None
        graphs = [cudnn.graph_for(context, dtype, _describe_forward, sizes, float(scale), causal, training)]
        if training:
            graphs.append(cudnn.graph_for(context, dtype, _describe_backward, sizes, float(scale), causal))
        return cls(operation, sizes, list(filter(None, graphs))) if all(graphs) else None

    def forward(self, out: Buffer, inputs: Heads, mask: Buffer | None, key: Buffer | None) -> None:
        self.graphs[0].run(self.workspace, *inputs, out, *filter(None, [self.statistics]))

    def backward(self, gradients: Heads, dout: Buffer, inputs: Heads, mask: Any, key: Any, out: Buffer) -> None:
        assert self.statistics
        targets = (gradient or self.sizes.unpack(*self.unwanted)[number] for number, gradient in enumerate(gradients))
        self.graphs[1].run(self.workspace, *inputs, out, dout, self.statistics, *targets)


@register("multi_head_attention", "cuda")
class MultiHeadAttention(Operation[CudaContext]):
    def build(
        self,
        q: Spec,
        k: Spec | None,
        v: Spec | None,
        mask: Spec | None,
        key: Spec | None,
        *,
        scale: float,
        causal: bool,
        dropout: float,
    ) -> None:
        self.sizes = Attention.of(q, k, v)
        library = None if mask or dropout else _ThroughCudnn.where_faster(self, self.sizes, scale, causal)
        self.kernels = library or _Tiled(self, self.sizes, scale, causal, dropout)

    def forward(self, out: Buffer, q: Buffer, k: Any, v: Any, mask: Any, key: Any) -> None:
        self.kernels.forward(out, self.sizes.unpack(q, k, v), mask, key)

    def backward(
        self, dq: Any, dk: Any, dv: Any, dout: Buffer, q: Buffer, k: Any, v: Any, mask: Any, key: Any, out: Buffer
    ) -> None:
        self.kernels.backward(self.sizes.unpack(dq, dk, dv), dout, self.sizes.unpack(q, k, v), mask, key, out)
