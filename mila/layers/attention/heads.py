"""What the attention layers with projections have in common."""

from functools import reduce
from inspect import signature
from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor, as_dtype, as_shape
from mila.layers import frame, hooks
from mila.layers.activations.softmax import as_booleans, masked_softmax
from mila.layers.attention import padding
from mila.layers.attention.layout import Layout
from mila.layers.attention.projections import OF_WEIGHTS
from mila.layers.bindings import bound
from mila.layers.input_spec import check_inputs
from mila.layers.layer import Layer, Shape
from mila.ops import fused
from mila.ops.attention import segment_ids
from mila.ops.fused.attention import same_segment
from mila.random.seeds import dropout_generator, next_key
from mila.registry.configurable import remembers_arguments

_ON_SCORES = "_compute_attention", "_masked_softmax", "_softmax", "_dropout_layer"
_ON_MASKS = "_compute_attention_mask", "_compute_causal_mask", "_compute_sliding_window_mask"


class AttentionInHeads(Layer):
    """Projects queries, keys and values to heads, attends in each, and projects the results back.

    A subclass makes the projections. The private methods are Keras's, which users' subclasses call and replace. While
    none is replaced, attention is one kernel.
    """

    supports_masking = True
    attention_axes: tuple[int, ...] | None = None
    _unstored_arguments = ("flash_attention",)
    _attention = bound(fused.multi_head_attention)
    _query_dense: Layer
    _key_dense: Layer
    _value_dense: Layer
    _gate_dense: Layer
    _output_dense: Layer
    _inverse_sqrt_key_dim: float

    def __init__(
        self,
        dropout: float,
        use_bias: bool,
        sliding_window: int | None,
        flash_attention: bool | None,
        use_gate: bool,
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dropout = checks.number(self, "dropout", dropout, "[0, 1)")
        self.sliding_window = None if sliding_window is None else checks.integer(self, "sliding_window", sliding_window)
        self.use_bias, self.use_gate, self.flash_attention, self.seed = use_bias, use_gate, flash_attention, seed
        self.seed_generator = dropout_generator(dropout, seed)

    def _get_common_kwargs_for_sublayer(self) -> dict[str, Any]:
        return {setting: getattr(self, setting) for setting in OF_WEIGHTS} | {"dtype": self._dtype_policy}

    def _layout(self, query: Shape, key: Shape, value: Shape) -> Layout:
        return Layout(self._owner, self.attention_axes, query, key, value)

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
    ) -> Tensor | tuple[Tensor, Tensor | None]:
        key = value if key is None else key
        layout = self._layout(query.shape, key.shape, value.shape)
        projections = self._query_dense, self._key_dense, self._value_dense
        for dense, x in zip(projections, (query, key, value), strict=True):
            check_inputs(self._owner, dense.input_spec, x)
        ids = segment_ids(self._owner, segments, query.shape[:-1], key.shape[:-1])
        ids = None if ids is None else layout.sequences(ids)
        by_hand = any(mask is not None for mask in (value_mask, key_mask, attention_mask, ids))
        kept = padding.real_keys(self._owner, by_hand, (value, value_mask), (key, key_mask))
        query, value, key = padding.blanked(query, value, key, query_mask, kept, attention_mask)
        q, k, v = (dense(x) for dense, x in zip(projections, (query, key, value), strict=True))

        if return_attention_scores or hooks.is_replaced(self, *_ON_SCORES, *_ON_MASKS):
            if ids is not None:
                given = None if attention_mask is None else layout.attention_mask(attention_mask)
                attention_mask = layout.restored_mask(_all_of(given, same_segment(ids)))
            mask = self._compute_attention_mask(
                query,
                value,
                query_mask=query_mask,
                value_mask=kept,
                key_mask=None,
                attention_mask=attention_mask,
                use_causal_mask=use_causal_mask,
            )
            takes_the_flag = "return_attention_scores" in signature(self._compute_attention).parameters
            options = {"return_attention_scores": return_attention_scores} if takes_the_flag else {}
            mixed, scores = self._compute_attention(q, _repeated(k, q), _repeated(v, q), mask, training, **options)
        else:
            mask = self._keys_in_view(layout, query, value, kept, attention_mask)
            mixed = self._fused(layout, q, k, v, mask, training, use_causal_mask, ids)
            if query_mask is not None:
                mixed = ops.where(as_dtype(query_mask, "bool")[..., None, None], mixed, 0)
        output: Tensor = self._output_dense(mixed * self._gate_dense(query) if self.use_gate else mixed)
        return (output, scores) if return_attention_scores else output

    def _fused(
        self,
        layout: Layout,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        training: bool | None,
        causal: bool,
        ids: Tensor | None = None,
    ) -> Tensor:
        q, k, v = (layout.sequences(as_dtype(x, q.dtype)) for x in (q, k, v))
        rate = self._dropout_rate_in(training)
        noise = next_key(self.seed_generator) if rate else None
        scale = self._inverse_sqrt_key_dim
        mixed = self._attention(q, k, v, mask, noise, ids, scale=scale, causal=bool(causal), dropout=rate)
        return layout.restored(mixed)

    def _dropout_rate_in(self, training: bool | None) -> float:
        if training is None:
            training = frame.current().training
        return self.dropout if training else 0.0

    # Scores

    def _compute_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None = None,
        training: bool | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The heads' outputs from projections (B, T, heads, D), and the scores unless nothing needs them."""
        query, key, value = map(ops.convert_to_tensor, (query, key, value))
        layout = self._layout(query.shape[:-1], key.shape[:-1], value.shape[:-1])
        mask = None if attention_mask is None else layout.attention_mask(ops.convert_to_tensor(attention_mask))
        if not (return_attention_scores or hooks.is_replaced(self, *_ON_SCORES)):
            return self._fused(layout, query, key, value, mask, training, use_causal_mask), None
        q, k, v = map(layout.sequences, (query, key, value))
        mask = _all_of(mask, _for_all_heads(self._compute_causal_mask(q, v)) if use_causal_mask else None)
        products = layout.scores(ops.einsum("bthd,bshd->bhts", q * self._inverse_sqrt_key_dim, k))
        scores = self._masked_softmax(products, layout.restored_mask(mask))
        kept = layout.folded_scores(self._dropout_layer(scores, training=training))
        return layout.restored(ops.einsum("bhts,bshd->bthd", kept, v)), scores

    def _masked_softmax(self, attention_scores: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """Of scores (B, heads, T, S). The axes that a mask lacks go just before those of the queries."""
        while attention_mask is not None and attention_mask.ndim < attention_scores.ndim:
            attention_mask = ops.expand_dims(attention_mask, -2 * self._axis_count(attention_scores) - 1)
        return self._softmax(attention_scores, mask=attention_mask)

    def _softmax(self, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        count = self._axis_count(scores)
        return masked_softmax(scores, as_booleans(mask), -1 if count == 1 else range(-count, 0))

    def _dropout_layer(self, scores: Tensor, training: bool | None = None) -> Tensor:
        rate = self._dropout_rate_in(training)
        return random.dropout(scores, rate, seed=self.seed_generator) if rate else scores

    def _axis_count(self, scores: Tensor) -> int:
        """How many axes of the scores are the keys'."""
        return scores.ndim // 2 - 1 if self.attention_axes is None else len(self.attention_axes)

    # Masks

    def _compute_attention_mask(
        self,
        query: Tensor,
        value: Tensor,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        use_causal_mask: bool = False,
    ) -> Tensor | None:
        """All masks as one, which broadcasts to (B, T, S), or to (B, heads, T, S) if heads differ."""
        layout = self._layout(query.shape, value.shape, value.shape)
        masks = [self._keys_in_view(layout, query, value, _all_of(value_mask, key_mask), attention_mask)]
        if query_mask is not None:
            masks.append(layout.query_mask(query_mask))
        if use_causal_mask:
            masks.append(_for_all_heads(self._compute_causal_mask(layout.sequences(query), layout.sequences(value))))
        return layout.restored_mask(_all_of(*masks))

    def _keys_in_view(
        self, layout: Layout, query: Tensor, value: Tensor, kept: Tensor | None, attention_mask: Tensor | None
    ) -> Tensor | None:
        """The masks that the kernel takes as an array, with four axes."""
        masks = [] if kept is None else [layout.key_mask(kept)]
        if attention_mask is not None:
            masks.append(layout.attention_mask(attention_mask))
        if self.sliding_window is not None:
            window = self._compute_sliding_window_mask(layout.sequences(query), layout.sequences(value))
            masks.append(_for_all_heads(window))
        return _all_of(*masks)

    def _compute_causal_mask(self, query: Tensor, value: Tensor | None = None) -> Tensor:
        """(1, T, S)."""
        value = query if value is None else value
        return ops.tri(query.shape[1], value.shape[1], dtype="bool")[None]

    def _compute_sliding_window_mask(self, query: Tensor, value: Tensor | None = None) -> Tensor:
        """(1, T, S)."""
        assert self.sliding_window is not None
        value = query if value is None else value
        distance = ops.arange(query.shape[1])[:, None] - ops.arange(value.shape[1])
        return (abs(distance) < self.sliding_window)[None]

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return config if remembers_arguments(self) else {"activity_regularizer": None} | config


def _all_of(*masks: Tensor | None) -> Tensor | None:
    given = [as_dtype(mask, "bool") for mask in masks if mask is not None]
    return reduce(ops.logical_and, given) if given else None


def _for_all_heads(mask: Tensor) -> Tensor:
    return as_shape(mask, (*mask.shape[:-2], *[1] * (4 - mask.ndim), *mask.shape[-2:]))


def _repeated(x: Tensor, query: Tensor) -> Tensor:
    """With a head for each of the query's."""
    return x if x.shape[-2] == query.shape[-2] else ops.repeat(x, query.shape[-2] // x.shape[-2], axis=-2)
