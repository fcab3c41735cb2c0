"""Attention."""

from typing import Any

import numpy as np

from mila.backend.contracts import attention as contracts
from mila.graph import Tensor, as_dtype, as_shape, elementwise, primitives
from mila.graph.elementwise import scalar, where
from mila.graph.op import fused
from mila.ops.fused.activations import softmax
from mila.ops.fused.lines import counting
from mila.ops.operands import widened


@fused(contracts.multi_head_attention)
def multi_head_attention(
    q: Tensor, k: Any, v: Any, mask: Any, key: Tensor | None, *, scale: float, causal: bool, dropout: float
) -> Tensor:
    dtype = q.dtype
    if k is None:
        q, k, v = (as_shape(x, x.shape[:2] + x.shape[3:]) for x in primitives.split(q, axis=2, sizes=(1, 1, 1)))
    q, k, v = (primitives.transpose(widened(x), axes=(0, 2, 1, 3)) for x in (q, k, v))
    scores = primitives.matmul(q, k, transpose_a=False, transpose_b=True) * scale
    zero = scalar(0, scores.dtype)
    if causal:
        earlier = counting(k.shape[2]) <= as_shape(counting(q.shape[2]), (q.shape[2], 1))
        mask = earlier if mask is None else mask & earlier
    if mask is None:
        weights = softmax(scores, axis=-1)
    else:
        lowest = scalar(float(np.finfo("float32").min), scores.dtype)
        weights = where(mask, softmax(where(mask, scores, lowest), axis=-1), zero)
    if dropout:
        kept = elementwise.uniform(key, elementwise.index(shape=weights.shape)) >= dropout
        weights = where(kept, weights / (1 - dropout), zero)
    mixed = primitives.matmul(weights, v, transpose_a=False, transpose_b=False)
    return as_dtype(primitives.transpose(mixed, axes=(0, 2, 1, 3)), dtype)
