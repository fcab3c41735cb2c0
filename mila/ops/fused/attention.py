"""Attention."""

import math
from typing import Any

import numpy as np

from mila.backend.contracts import attention as contracts
from mila.compiler.passes.patterns import Match, pattern
from mila.graph import Tensor, as_dtype, as_shape, elementwise, primitives
from mila.graph.elementwise import scalar, where
from mila.graph.op import fused
from mila.graph.tape import request
from mila.ops.fused.activations import softmax
from mila.ops.fused.lines import counting
from mila.ops.operands import widened


@fused(contracts.multi_head_attention)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    mask: Tensor | None,
    key: Tensor | None,
    segments: Tensor | None,
    *,
    scale: float,
    causal: bool,
    dropout: float,
    cap: float = 0.0,
    **_: bool,
) -> Tensor:
    dtype = q.dtype
    q, k, v = (primitives.transpose(widened(x), axes=(0, 2, 1, 3)) for x in _unpacked(q, k, v))
    scores = _product_in_groups(q, k, transposed=True) * scale
    zero = scalar(0, scores.dtype)
    if cap:
        scores = elementwise.tanh(scores / cap) * cap
    if mask is not None and mask.dtype != "bool":
        scores, mask = scores + widened(mask), mask != -math.inf
    if causal:
        mask = narrowed(mask, counting(k.shape[2]) <= as_shape(counting(q.shape[2]), (q.shape[2], 1)))
    if segments is not None:
        mask = narrowed(mask, same_segment(segments))
    if mask is None:
        weights = softmax(scores, axis=-1)
    else:
        lowest = scalar(float(np.finfo("float32").min), scores.dtype)
        weights = where(mask, softmax(where(mask, scores, lowest), axis=-1), zero)
    if dropout:
        kept = elementwise.uniform(key, elementwise.index(shape=weights.shape)) >= dropout
        weights = where(kept, weights / (1 - dropout), zero)
    mixed = _product_in_groups(weights, v, transposed=False)
    return as_dtype(primitives.transpose(mixed, axes=(0, 2, 1, 3)), dtype)


@pattern(multi_head_attention)
def _dropout_of_any_pattern(match: Match, *inputs: Any, exact_dropout: bool = True, **settings: Any) -> Any:
    """A gradient that a tape records comes from the body, which must then drop the weights that the kernel did."""
    if not (settings["dropout"] and exact_dropout):
        return None
    if any(node.op is request and node.tapes for node in match.rewriter.graph.nodes):
        return None
    return multi_head_attention(*inputs, **settings, exact_dropout=False)


def narrowed(mask: Tensor | None, visible: Tensor) -> Tensor:
    """A boolean or additive mask of attention that also hides what is not `visible`."""
    if mask is None:
        return visible
    return mask & visible if mask.dtype == "bool" else where(visible, mask, scalar(-math.inf, mask.dtype))


def same_segment(segments: Tensor) -> Tensor:
    """The mask (B, 1, T, T) that ids (B, T) stand for."""
    batch, steps = segments.shape
    return elementwise.equal(as_shape(segments, (batch, 1, steps, 1)), as_shape(segments, (batch, 1, 1, steps)))


def _unpacked(q: Tensor, k: Tensor | None, v: Tensor | None) -> list[Tensor]:
    """Without `v`, axis 2 of `k` holds keys and values. Without `k` either, they follow the queries in that of `q`."""
    if k is None:
        batch, length, parts, groups, depth = q.shape
        q, k = primitives.split(q, axis=2, sizes=(parts - 2, 2))
        q = as_shape(q, (batch, length, (parts - 2) * groups, depth))
    if v is None:
        k, v = (as_shape(x, x.shape[:2] + x.shape[3:]) for x in primitives.split(k, axis=2, sizes=(1, 1)))
    return [q, k, v]


def _product_in_groups(x: Tensor, shared: Tensor, transposed: bool) -> Tensor:
    """(B, heads, T, ·) times (B, groups, ·, ·). The heads of a group pass as further rows."""
    (batch, heads, rows, depth), groups = x.shape, shared.shape[1]
    stacked = x if groups == heads else as_shape(x, (batch, groups, heads // groups * rows, depth))
    product = primitives.matmul(stacked, shared, transpose_a=False, transpose_b=transposed)
    return as_shape(product, (batch, heads, rows, product.shape[3]))
