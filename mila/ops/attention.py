"""Scaled dot-product attention."""

from mila import checks, dtypes
from mila.graph import Tensor, TensorLike, faults, primitives, public
from mila.ops import fused
from mila.ops.activations import softmax
from mila.ops.creation import tri
from mila.ops.einstein import einsum
from mila.ops.functions import tanh
from mila.ops.fused.attention import narrowed, same_segment
from mila.ops.joining import repeat
from mila.ops.logic import where
from mila.ops.operands import promoted, tensor, widened, with_rank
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
    *,
    segments: TensorLike | None = None,
) -> Tensor:
    """Attends with queries (B, T, heads, D) to keys and values (B, S, groups, D), where `groups` divides `heads`.

    `bias` and the boolean `mask` broadcast to (B, heads, T, S). Only a `bias` may need that array in memory.
    With `segments`, an id for each step (B, T), a query sees only the keys that have its own id.
    """
    q, k, v = promoted(query, key, value, floating=True)
    if not q.ndim == k.ndim == v.ndim == 4 or k.shape[2] != v.shape[2] or q.shape[2] % k.shape[2]:
        raise ValueError(
            "`dot_product_attention` needs shapes (batch, length, heads, depth), with a whole number of query heads "
            f"for each head of keys and values, but got {q.shape}, {k.shape} and {v.shape}."
        )
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else float(scale)
    cap = 0.0
    if attn_logits_soft_cap is not None:
        cap = checks.number("dot_product_attention", "attn_logits_soft_cap", attn_logits_soft_cap, "(0, inf)")
    mask = None if mask is None else _boolean(tensor(mask))
    ids = segment_ids("`dot_product_attention`", segments, q.shape[:2], k.shape[:2])
    if bias is None:
        return fused.multi_head_attention(
            q, k, v, mask, None, ids, scale=scale, causal=bool(is_causal), dropout=0.0, cap=cap
        )
    # Only a program knows whether the bias is learned. Its pattern for attention in plain ops takes it from here.
    k, v = (x if x.shape[2] == q.shape[2] else repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    scores = widened(einsum("bthd,bshd->bhts", q, k)) * scale
    scores += tensor(bias, scores.dtype)
    if cap:
        scores = tanh(scores / cap) * cap
    if is_causal:
        mask = narrowed(mask, tri(q.shape[1], k.shape[1], dtype="bool"))
    if ids is not None:
        mask = narrowed(mask, same_segment(ids))
    weights = softmax(scores) if mask is None else where(mask, softmax(where(mask, scores, _HIDDEN)), 0)
    return einsum("bhts,bshd->bthd", tensor(weights, v.dtype), v)


def _boolean(mask: Tensor) -> Tensor:
    """With the four axes of the scores."""
    if dtypes.is_float(mask.dtype):
        faults.require_within(mask, 0, 1, "`mask` says which keys count, but holds <value>. Pass that as `bias`.")
    return reshape(tensor(mask, "bool"), with_rank(mask.shape, 4))


def segment_ids(
    who: str, segments: TensorLike | None, queries: tuple[int, ...], keys: tuple[int, ...]
) -> Tensor | None:
    """As int32. `queries` and `keys` are the shapes of their steps."""
    if segments is None:
        return None
    ids = tensor(segments)
    if not ids.shape == queries == keys:
        raise ValueError(
            f"{who} needs `segments` with an id for each step, which is both a query and a key, but got {ids.shape} "
            f"for queries {queries} and keys {keys}. Between two different sequences, use a mask."
        )
    return primitives.as_ids(ids)
