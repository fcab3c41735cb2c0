"""Attention to a cache, and the cutoff of the likeliest tokens."""

import math
from typing import Any

from mila.backend.contracts import decoding as contracts
from mila.graph import Tensor, as_shape, primitives
from mila.graph.elementwise import minimum, scalar, where
from mila.graph.op import fused
from mila.ops.fused.attention import multi_head_attention, narrowed
from mila.ops.fused.lines import along, counting


@fused(contracts.cached_attention)
def cached_attention(
    q: Tensor, cache: Tensor, starts: Tensor, mask: Tensor | None, *, window: int = 0, **scoring: Any
) -> Tensor:
    batch, length = q.shape[:2]
    slots = counting(cache.shape[1])
    places = minimum(starts + counting(length), scalar(slots.size - 1, "int32"))
    ages = as_shape(places, (batch, 1, length, 1)) - slots
    visible = (ages >= 0) & (ages < window) if window else ages >= 0
    is_written = as_shape(slots < starts + length, (*cache.shape[:2], 1, 1, 1))
    written = where(is_written, cache, scalar(0, cache.dtype))
    mask = narrowed(mask, visible)
    return multi_head_attention(q, written, None, mask, None, None, causal=False, dropout=0.0, **scoring)


@fused(contracts.cutoff)
def cutoff(distances: Tensor, weights: Tensor | None, goal: Tensor) -> Tensor:
    rows, length = distances.shape
    order = primitives.argsort(distances) + as_shape(counting(rows) * length, (rows, 1))

    def in_order(x: Tensor) -> Tensor:
        return primitives.pick(as_shape(x, (x.size,)), order, axis=0)

    totals = counting(length) + 1 if weights is None else primitives.cumsum(in_order(weights), axis=1)
    return along(where(totals >= goal, in_order(distances), scalar(math.inf, distances.dtype)), "min")
