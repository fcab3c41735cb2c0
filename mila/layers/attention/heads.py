"""What the attention layers with projections have in common."""

from functools import reduce
from inspect import signature
from typing import Any

from mila import ops, random
from mila.graph import Tensor
from mila.layers.activations.softmax import masked_softmax
from mila.layers.attention import padding
from mila.layers.attention.layout import Layout
from mila.layers.bindings import bound
from mila.layers.input_spec import check_inputs
from mila.layers.layer import Layer
from mila.ops import fused
from mila.ops.attention import segment_ids
from mila.ops.fused.attention import same_segment
from mila.random.seeds import next_key


class AttentionInHeads(Layer):
    """Projects queries, keys and values to heads, attends in each, and projects the results back.

    A subclass makes the projections, under the names that Keras's files have for them.
    """

    supports_masking = True
    dropout: float
    seed_generator: random.SeedGenerator | None
    sliding_window: int | None = None
    _attention = bound(fused.multi_head_attention)

    def _layout(self, query: Tensor, key: Tensor, value: Tensor) -> Layout:
        raise NotImplementedError

    def _input_projections(self) -> tuple[Layer, Layer, Layer]:
        """Those of queries, keys and values."""
        raise NotImplementedError

    def _project_output(self, heads: Tensor, query: Tensor) -> Tensor:
        raise NotImplementedError

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
        segments: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        key = value if key is None else key
        layout, projections = self._layout(query, key, value), self._input_projections()
        for dense, x in zip(projections, (query, key, value), strict=True):
            check_inputs(self._owner, dense.input_spec, x)
        ids = segment_ids(self._owner, segments, query.shape[:-1], key.shape[:-1])
        ids = None if ids is None else layout.sequences(ids)
        by_hand = any(mask is not None for mask in (value_mask, key_mask, attention_mask, ids))
        kept = padding.real_keys(self._owner, by_hand, (value, value_mask), (key, key_mask))
        query, value, key = padding.blanked(query, value, key, query_mask, kept, attention_mask)
        q, k, v = (layout.sequences(dense(x)) for dense, x in zip(projections, (query, key, value), strict=True))
        masks = [] if kept is None else [layout.key_mask(kept)]
        masks += [] if attention_mask is None else [layout.attention_mask(attention_mask)]
        masks += [] if self.sliding_window is None else [_within(self.sliding_window, q.shape[1], k.shape[1])]
        mask = reduce(ops.logical_and, masks) if masks else None
        seen = None if query_mask is None else layout.sequences(ops.cast(query_mask, "bool")[..., None, None])

        is_replaced = getattr(self._compute_attention, "__func__", None) is not AttentionInHeads._compute_attention
        if return_attention_scores or is_replaced:
            k, v = (x if x.shape[2] == q.shape[2] else ops.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
            arguments = q, k, v, _visible(q, k, mask, seen, ids, use_causal_mask), training, return_attention_scores
            is_older = len(signature(self._compute_attention).parameters) == 5
            mixed, scores = self._compute_attention(*arguments[:5] if is_older else arguments)
        else:
            rate = self.dropout if training else 0.0
            noise = next_key(self.seed_generator) if rate else None
            scale, causal = q.shape[-1] ** -0.5, bool(use_causal_mask)
            mixed = self._attention(q, k, v, mask, noise, ids, scale=scale, causal=causal, dropout=rate)
            mixed = mixed if seen is None else ops.where(seen, mixed, 0)
        output = self._project_output(layout.restored(mixed), query)
        return (output, layout.scores(scores)) if return_attention_scores else output

    def _compute_attention(
        self,
        query: Tensor,
        key: Any,
        value: Any,
        attention_mask: Tensor | None = None,
        training: bool | None = None,
        return_attention_scores: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The heads' outputs and the scores, from projections (B, T, heads, D). As in Keras, it may be overridden."""
        if attention_mask is not None and attention_mask.ndim == 3:
            attention_mask = attention_mask[:, None]
        scores = masked_softmax(ops.einsum("bthd,bshd->bhts", query * query.shape[-1] ** -0.5, key), attention_mask)
        kept = random.dropout(scores, self.dropout, seed=self.seed_generator) if training and self.dropout else scores
        return ops.einsum("bhts,bshd->bthd", kept, value), scores


def _visible(q: Tensor, k: Any, mask: Any, seen: Any, ids: Tensor | None, causal: bool) -> Any:
    """All masks as one, which broadcasts to (B, T, S), or to (B, heads, T, S) if heads differ."""
    masks = [] if mask is None else [mask]
    masks += [] if seen is None else [ops.swapaxes(seen, 1, 2)]
    masks += [] if ids is None else [same_segment(ids)]
    masks += [ops.tri(q.shape[1], k.shape[1], dtype="bool")[None, None]] if causal else []
    joined = reduce(ops.logical_and, masks) if masks else None
    return joined[:, 0] if joined is not None and joined.shape[1] == 1 else joined


def _within(window: int, queries: int, keys: int) -> Tensor:
    distance = ops.arange(queries)[:, None] - ops.arange(keys)
    return (abs(distance) < window)[None, None]
