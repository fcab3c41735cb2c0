"""Attention. B is the batch, T the number of queries and S that of keys."""

from typing import Any, NamedTuple

from mila.backend.contracts.primitives import require_floats
from mila.backend.core import Buffer, Spec
from mila.backend.core.contract import contract, require


class Attention(NamedTuple):
    """The sizes of an attention, and where its queries, keys and values lie, in elements."""

    batch: int
    heads: int
    queries: int
    keys: int
    depth: int
    value_depth: int
    packed: bool

    @classmethod
    def of(cls, q: Spec, k: Spec | None, v: Spec | None) -> "Attention":
        if k is None or v is None:
            batch, length, _, heads, depth = q.shape
            return cls(batch, heads, length, length, depth, depth, True)
        return cls(q.shape[0], q.shape[2], q.shape[1], k.shape[1], q.shape[3], v.shape[3], False)

    def unpack(self, q: Buffer | None, k: Buffer | None, v: Buffer | None) -> tuple[Any, Any, Any]:
        """Where the queries, keys and values start, or their gradients."""
        width = self.heads * self.depth
        return (q, q.after(width), q.after(2 * width)) if q and self.packed else (q, k, v)

    @property
    def key_stride(self) -> int:
        """From one position's query or key to the next one's."""
        return self.heads * self.depth * (3 if self.packed else 1)

    @property
    def value_stride(self) -> int:
        return self.key_stride if self.packed else self.heads * self.value_depth


@contract(differentiates=("q", "k", "v"), backward_reads=("q", "k", "v", "mask", "key", "out"))
def multi_head_attention(
    q: Spec,
    k: Spec | None,
    v: Spec | None,
    mask: Spec | None,
    key: Spec | None,
    *,
    scale: float,
    causal: bool,
    dropout: float,
) -> Spec:
    """`dropout(softmax(scale · q kᵀ)) v` for each head, without a (T, S) array. Saves each row's log-sum-exp.

    `q` is (B, T, heads, D), `k` is (B, S, heads, D) and `v` is (B, S, heads, E). In self-attention `k` and `v` may be
    None and `q` the packed projection (B, T, 3, heads, D). `mask` is boolean, with four axes that broadcast to
    (B, heads, T, S); a query that may see no key gives zeros. `causal` lets query t see the keys up to t. `key` is the
    int64 scalar that seeds the dropout.
    """
    require_floats("attention", q, k, v)
    if k is None or v is None:
        require(q.ndim == 5 and q.shape[2] == 3, f"Expected a packed shape (B, T, 3, heads, D), but got {q.shape}.")
    else:
        require(
            q.ndim == k.ndim == v.ndim == 4
            and k.shape[:3] == v.shape[:3]
            and q.shape[:1] + q.shape[2:] == k.shape[:1] + k.shape[2:],
            "Expected queries (B, T, heads, D), keys (B, S, heads, D) and values (B, S, heads, E), "
            f"but got {q.shape}, {k.shape} and {v.shape}.",
        )
    sizes = Attention.of(q, k, v)
    scores = sizes[:4]
    if mask is not None:
        require(
            mask.dtype == "bool"
            and mask.ndim == 4
            and all(m in (1, s) for m, s in zip(mask.shape, scores, strict=True)),
            f"Expected a boolean mask that broadcasts to (batch, heads, queries, keys) = {scores}, but got {mask}.",
        )
    require(
        0 <= dropout < 1 and (key is not None or not dropout), f"A dropout of {dropout} needs a key and to be below 1."
    )
    return Spec((sizes.batch, sizes.queries, sizes.heads, sizes.value_depth), q.dtype)
