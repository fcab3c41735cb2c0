"""Scaled dot-product attention."""

from mila import dtypes
from mila.graph import Tensor, TensorLike, faults, public
from mila.ops import fused, reductions
from mila.ops.activations import softmax
from mila.ops.creation import tri
from mila.ops.einstein import einsum
from mila.ops.functions import tanh
from mila.ops.logic import where
from mila.ops.operands import promoted, tensor, widened
from mila.ops.shapes import reshape

_HIDDEN = -1e30


@public
def dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    bias: TensorLike | None = None,
    mask: TensorLike | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    """Attends with queries (B, T, heads, D) to keys and values (B, S, groups, D), where `groups` divides `heads`.

    `bias` and the boolean `mask` broadcast to (B, heads, T, S). Only `bias` and a soft cap need that array in memory.
    """
    q, k, v = promoted(query, key, value, floating=True)
    if not q.ndim == k.ndim == v.ndim == 4 or k.shape[2] != v.shape[2] or q.shape[2] % k.shape[2]:
        raise ValueError(
            "`dot_product_attention` needs shapes (batch, length, heads, depth), with a whole number of query heads "
            f"for each head of keys and values, but got {q.shape}, {k.shape} and {v.shape}."
        )
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else float(scale)
    if mask is not None:
        if dtypes.is_float((mask := tensor(mask)).dtype):
            faults.require_within(mask, 0, 1, "`mask` says which keys count, but holds <value>. Pass that as `bias`.")
        mask = tensor(mask, "bool")
        mask = reshape(mask, (1,) * (4 - mask.ndim) + mask.shape)
    if bias is None and attn_logits_soft_cap is None:
        return fused.multi_head_attention(q, k, v, mask, None, scale=scale, causal=bool(is_causal), dropout=0.0)
    (batch, queries, heads, depth), (_, keys, groups, _) = q.shape, k.shape
    products = einsum("btgnd,bsgd->bgnts", reshape(q, (batch, queries, groups, heads // groups, depth)), k)
    scores = widened(reshape(products, (batch, heads, queries, keys))) * scale
    if bias is not None:
        scores += tensor(bias, scores.dtype)
    if attn_logits_soft_cap is not None:
        scores = tanh(scores / attn_logits_soft_cap) * attn_logits_soft_cap
    if is_causal:
        past = tri(queries, keys, dtype="bool")
        mask = past if mask is None else mask & past
    if mask is None:
        weights = softmax(scores)
    else:
        weights = softmax(where(mask, scores, _HIDDEN)) * reductions.any(mask, -1, keepdims=True)
    mixed = einsum("bgnts,bsgd->btgnd", reshape(tensor(weights, v.dtype), products.shape), v)
    return reshape(mixed, (batch, queries, heads, v.shape[3]))
