"""Attention by cuDNN, in place. A boolean mask reaches it as a bias of 0 and −∞."""

import math
from typing import Any, NamedTuple

from mila import dtypes
from mila.backend.contracts.attention import Attention
from mila.backend.core import Buffer, Ints, Operation, strides
from mila.backend.cuda.runtime import cudnn
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import WARP

Operands = tuple[Any, Any, Any]
"""The operation's `q`, `k` and `v`, or their gradients."""


class Problem(NamedTuple):
    sizes: Attention
    mask_shape: Ints | None
    adds_mask: bool
    learns_mask: bool
    causal: bool
    scale: float
    cap: float
    dropout: float


def _layouts(sizes: Attention) -> list[tuple[Ints, Ints]]:
    """The shapes and strides by which cuDNN sees q, k, v and the result."""
    batch, heads, queries, keys, depth, value_depth, groups, _ = sizes
    shapes = [
        (batch, heads, queries, depth),
        (batch, groups, keys, depth),
        (batch, groups, keys, value_depth),
        (batch, heads, queries, value_depth),
    ]
    steps = *sizes.strides, heads * value_depth
    return [(shape, (shape[2] * step, shape[3], step, 1)) for shape, step in zip(shapes, steps, strict=True)]


def _statistics(sizes: Attention) -> tuple[Ints, Ints, str]:
    return (*sizes.rows, 1), strides.contiguous((*sizes.rows, 1)), "float32"


def _bias(sizes: Attention, mask_shape: Ints) -> tuple[Ints, Ints]:
    """cuDNN broadcasts over samples and heads. Queries share a row through a stride of 0."""
    by_sample, by_head, by_query, _ = strides.contiguous(mask_shape)
    return (*mask_shape[:2], sizes.queries, sizes.keys), (by_sample, by_head, by_query if mask_shape[2] > 1 else 0, 1)


def _options(graph: cudnn.Graph, problem: Problem) -> dict[str, Any]:
    """What both directions take. It declares the bias, the seed and the seed's offset, where there are such."""
    options: dict[str, Any] = {"attn_scale": problem.scale, "use_causal_mask": problem.causal}
    if problem.mask_shape:
        options["bias"] = graph.input(*_bias(problem.sizes, problem.mask_shape))
    if problem.dropout:
        seed, offset = (graph.input((1, 1, 1, 1), (1, 1, 1, 1), "int64") for _ in range(2))
        options["dropout"] = problem.dropout, seed, offset
    return options


def _describe_forward(graph: cudnn.Graph, problem: Problem, training: bool) -> None:
    *inputs, result = _layouts(problem.sizes)
    q, k, v = (graph.input(*layout) for layout in inputs)
    out, statistics = graph.ops.sdpa(q, k, v, generate_stats=training, **_options(graph, problem))
    graph.output(out, *result)
    if training:
        graph.output(statistics, *_statistics(problem.sizes))


def _describe_backward(graph: cudnn.Graph, problem: Problem, gives_dmask: bool) -> None:
    layouts = _layouts(problem.sizes)
    inputs = [*(graph.input(*layout) for layout in (*layouts, layouts[3])), graph.input(*_statistics(problem.sizes))]
    options = _options(graph, problem)
    if gives_dmask:
        options["dBias"] = graph.input(*_bias(problem.sizes, problem.sizes.scores))
    gradients = graph.ops.sdpa_backward(*inputs, use_deterministic_algorithm=True, **options)
    for gradient, layout in zip(gradients, layouts, strict=False):
        graph.output(gradient, *layout)


def _suits(problem: Problem) -> bool:
    sizes = problem.sizes
    # With a bias, cuDNN's backward kernel gives NaN for very low scores if the keys end in half a tile.
    if problem.mask_shape and (problem.mask_shape[3] != sizes.keys or sizes.keys % 128 == 64):
        return False
    # It takes a cap only without its causal mask, and so without skipping tiles.
    if problem.cap or sizes.depth != sizes.value_depth or sizes.depth > 128 or sizes.depth % 8:
        return False
    # cuDNN compiles for a second for each shape. Short rows repay that only in numbers, and if their length comes
    # again, as a round one does and that of a batch's longest row seldom. Our kernel masks a single tile faster.
    shorter, is_rare = min(sizes.queries, sizes.keys), problem.mask_shape and sizes.keys % 4
    if sizes.batch * sizes.heads < 256 or is_rare:
        return shorter >= 128
    return shorter >= (65 if problem.mask_shape else 16)


class ThroughCudnn:
    def __init__(self, operation: Operation[CudaContext], problem: Problem, graphs: list[cudnn.Graph]) -> None:
        self.context, self.dtype, self.problem, self.graphs = operation.context, operation.dtype, problem, graphs
        self.sizes = sizes = problem.sizes
        self.statistics = operation.saved(sizes.rows)
        self.workspace = operation.scratch((max(graph.workspace_bytes for graph in graphs),), "uint8")
        if problem.mask_shape:
            self.bias = None if problem.adds_mask else operation.scratch(problem.mask_shape, self.dtype)
            self.firsts = operation.scratch(problem.mask_shape[:3], "int32")
        if problem.dropout:
            self.offset = operation.scratch((1,), "int64")
        # cuDNN writes every gradient, so an operand that wants none needs room for it.
        self.spares: list[Buffer | None] = [None] * 3
        if operation.training and sizes.operands > 1:
            for number, (_, steps) in enumerate(_layouts(sizes)[: sizes.operands]):
                self.spares[number] = operation.scratch((sizes.batch, steps[0]), self.dtype)

    @classmethod
    def where_faster(cls, operation: Operation[CudaContext], problem: Problem) -> "ThroughCudnn | None":
        context, dtype, training = operation.context, operation.dtype, operation.training
        if dtype not in dtypes.HALVES or context.architecture < 80 or not _suits(problem):
            return None
        graphs = [cudnn.graph_for(context, dtype, _describe_forward, problem, training)]
        if training:
            graphs.append(cudnn.graph_for(context, dtype, _describe_backward, problem, False))
        if training and problem.learns_mask:
            graphs.append(cudnn.graph_for(context, dtype, _describe_backward, problem, True))
        return cls(operation, problem, list(filter(None, graphs))) if all(graphs) else None

    def _fill_options(self, mask: Buffer | None, key: Any) -> list[Buffer]:
        """The buffers for what `_options` declares."""
        buffers = []
        if mask:
            if self.bias:
                kernel = self.context.kernel("cudnn_attention.cu", "mask_to_bias", self.dtype)
                kernel.for_each(mask.size, self.bias, mask)
            buffers.append(self.bias or mask)
        if self.problem.dropout:
            self.context.clear(self.offset)
            buffers += [key, self.offset]
        return buffers

    def forward(
        self, out: Buffer, inputs: Operands, mask: Buffer | None, key: Buffer | None, _segments: object
    ) -> None:
        sizes, options = self.sizes, self._fill_options(mask, key)
        self.graphs[0].run(self.workspace, *sizes.unpack(*inputs), *options, out, *filter(None, [self.statistics]))
        if mask:
            kernel = self.context.kernel("cudnn_attention.cu", "find_first_keys", self.dtype)
            kernel.for_each(self.firsts.size, self.firsts, self.bias or mask, sizes.keys, threads=WARP)
            steps = strides.broadcast(mask.shape[:3], sizes.rows)
            queries = sizes.heads, sizes.queries, sizes.keys, sizes.value_depth, self.problem.causal, steps
            kernel = self.context.kernel("cudnn_attention.cu", "blank_blind_queries", self.dtype)
            kernel.for_each(math.prod(sizes.rows), out, self.statistics, self.firsts, queries)

    def backward(
        self,
        gradients: Operands,
        dmask: Any,
        dout: Buffer,
        inputs: Operands,
        mask: Any,
        key: Any,
        out: Buffer,
        _segments: object,
    ) -> None:
        assert self.statistics
        targets = self.sizes.unpack(*(wanted or spare for wanted, spare in zip(gradients, self.spares, strict=True)))
        reads = *self.sizes.unpack(*inputs), out, dout, self.statistics, *self._fill_options(mask, key)
        self.graphs[2 if dmask else 1].run(self.workspace, *reads, *filter(None, [dmask]), *targets)
