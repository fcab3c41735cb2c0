"""Attention. B is the batch, T the number of queries and S that of keys."""

from typing import Any, NamedTuple

from mila.backend.contracts.primitives import require_floats
from mila.backend.core import Buffer, Ints, Spec
from mila.backend.core.contract import contract, require


class Attention(NamedTuple):
    """The sizes of an attention, and where its queries, keys and values lie, in elements."""

    batch: int
    heads: int
    queries: int
    keys: int
    depth: int
    value_depth: int
    groups: int
    """The heads of keys and values."""
    operands: int
    """How many tensors hold the queries, keys and values."""

    @classmethod
    def of(cls, q: Spec, k: Spec | None, v: Spec | None) -> "Attention":
        if k is None:
            batch, length, parts, groups, depth = q.shape
            return cls(batch, (parts - 2) * groups, length, length, depth, depth, groups, operands=1)
        batch, queries, heads, depth = q.shape
        return cls(batch, heads, queries, k.shape[1], depth, (v or k).shape[-1], k.shape[-2], operands=3 if v else 2)

    def unpack(self, q: Buffer | None, k: Buffer | None, v: Buffer | None) -> tuple[Any, Any, Any]:
        """Where the queries, keys and values start, or their gradients."""
        if q and self.operands == 1:
            k = q.after(self.heads * self.depth)
        if k and self.operands < 3:
            v = k.after(self.groups * self.depth)
        return q, k, v

    @property
    def rows(self) -> Ints:
        """The shape of what has one number for each query of each head."""
        return self.batch, self.heads, self.queries

    @property
    def scores(self) -> Ints:
        return *self.rows, self.keys

    @property
    def layout(self) -> tuple[int, int, int, int, int, int, int, int, int]:
        """The first fields of the problem that the kernels of all devices take."""
        return self.heads, self.queries, self.keys, self.depth, self.value_depth, self.sharers, *self.strides

    @property
    def sharers(self) -> int:
        """How many heads of queries share one of keys and values."""
        return self.heads // self.groups

    @property
    def strides(self) -> tuple[int, int, int]:
        """From one position's query, key and value to the next one's."""
        q, k, v = self.heads * self.depth, self.groups * self.depth, self.groups * self.value_depth
        return {1: (q + k + v, q + k + v, q + k + v), 2: (q, k + v, k + v), 3: (q, k, v)}[self.operands]


@contract(differentiates=("q", "k", "v", "mask"), backward_reads=("q", "k", "v", "mask", "key", "segments", "out"))
def multi_head_attention(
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
) -> Spec:
    """`dropout(softmax(scale · q kᵀ)) v` for each head, without a (T, S) array. Saves each row's log-sum-exp.

    `q` is (B, T, heads, D), `k` is (B, S, groups, D) and `v` is (B, S, groups, E). Each run of `heads / groups` heads
    shares one head of keys and values. Parts of one projection can stay packed: without `v`, `k` is
    (B, S, 2, groups, D), and without both, `q` is (B, T, heads / groups + 2, groups, D).

    With a `cap`, the scores become `cap · tanh(scores / cap)` before they are masked. `mask` has four axes that
    broadcast to (B, heads, T, S). It is boolean, or has the dtype of `q` and all S keys, and is then added to the
    scores, with −∞ for a hidden key. Its gradient needs `learns_mask`, and all four axes in full.
    `causal` lets query t see the keys up to t. A query that may see no key gives zeros.

    `segments` holds an int32 id for each step of a self-attention, (B, T), in any order. A query sees only the keys
    with its own id, and kernels skip what lies before the first of those and after the last.

    `key` is the int64 scalar that seeds the dropout. Without `exact_dropout`, a key may stand for another pattern than
    it does in the op's body.
    """
    require_floats("attention", q, k, v)
    if k is None:
        require(
            v is None and q.ndim == 5 and q.shape[2] >= 3,
            f"Expected a packed shape (B, T, heads / groups + 2, groups, D), but got {q.shape}.",
        )
    elif v is None:
        require(k.ndim == 5 and k.shape[2] == 2, f"Expected a packed shape (B, S, 2, groups, D), but got {k.shape}.")
        _require_fitting(q.shape, k.shape[:2] + k.shape[3:], k.shape[:2] + k.shape[3:])
    else:
        _require_fitting(q.shape, k.shape, v.shape)
    sizes = Attention.of(q, k, v)
    scores, steps = sizes.scores, (sizes.batch, sizes.queries)
    if mask is not None:
        require(
            mask.ndim == 4 and all(m in (1, s) for m, s in zip(mask.shape, scores, strict=True)),
            f"Expected a mask that broadcasts to (batch, heads, queries, keys) = {scores}, but got {mask}.",
        )
        require(
            mask.dtype == "bool" or (mask.dtype == q.dtype and mask.shape[3] == sizes.keys),
            f"Expected a boolean mask, or one in {q.dtype} for all {sizes.keys} keys, but got {mask}.",
        )
    require(
        segments is None or (segments.dtype == "int32" and segments.shape == steps and sizes.keys == sizes.queries),
        f"Expected int32 segments (batch, steps) for as many queries as keys, but got {segments} for {scores}.",
    )
    require(not learns_mask or (mask and mask.shape == scores), f"A learned mask must be {scores}, but got {mask}.")
    require(
        0 <= dropout < 1 and (key is not None or not dropout), f"A dropout of {dropout} needs a key and to be below 1."
    )
    return Spec((sizes.batch, sizes.queries, sizes.heads, sizes.value_depth), q.dtype)


def _require_fitting(q: Ints, k: Ints, v: Ints) -> None:
    require(
        len(q) == len(k) == len(v) == 4
        and k[:3] == v[:3]
        and (q[0], q[3]) == (k[0], k[3])
        and (q[2] % k[2] if k[2] else q[2]) == 0,
        "Expected queries (B, T, heads, D), keys (B, S, groups, D) and values (B, S, groups, E), "
        f"where `groups` divides `heads`, but got {q}, {k} and {v}.",
    )
