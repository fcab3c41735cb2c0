"""Multi-head attention."""

from collections.abc import Sequence
from functools import partial, reduce
from inspect import signature
from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor, as_dtype, as_shape, primitives
from mila.layers.activations.softmax import masked_softmax
from mila.layers.attention import padding
from mila.layers.attention.layout import Layout
from mila.layers.attention.projections import OF_WEIGHTS, projection
from mila.layers.bindings import Bindings, bound
from mila.layers.core.einsum_dense import project
from mila.layers.input_spec import check_inputs
from mila.layers.layer import ConstraintLike, InitializerLike, Layer, RegularizerLike, Shape
from mila.ops import fused
from mila.random.seeds import next_key

__all__ = ["MultiHeadAttention"]


class MultiHeadAttention(Layer):
    """Attends from `query` (B, T, C) to `value` (B, S, C') with `num_heads` heads, giving (B, T, C) by default.

    `attention_mask` (B, T, S) is true where a query may see a key. A query that may see none attends to nothing.
    """

    supports_masking = True
    _shared_settings = (*OF_WEIGHTS, "activity_regularizer", "dtype_policy")
    _attention = bound(fused.multi_head_attention)

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        *,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        checks.unsupported(self, **{name: kwargs.pop(name, None) for name in ("sliding_window", "use_gate")})
        kwargs.pop("flash_attention", None)
        super().__init__(**kwargs)
        self.num_heads = checks.integer(self, "num_heads", num_heads)
        self.key_dim = checks.integer(self, "key_dim", key_dim)
        self.value_dim = self.key_dim if value_dim is None else checks.integer(self, "value_dim", value_dim)
        self.dropout = checks.number(self, "dropout", dropout, "[0, 1)")
        self.use_bias = use_bias
        self.output_shape = _as_tuple(output_shape)
        self.attention_axes = _as_tuple(attention_axes)
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)
        self.seed = seed
        self.seed_generator = random.SeedGenerator(seed) if self.dropout else None

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:
        heads, width = self.num_heads, self.output_shape or query_shape[-1:]
        dense = partial(projection, self, activity_regularizer=self.activity_regularizer)
        self.query_dense = dense("query", query_shape, 1, (heads, self.key_dim))
        self.key_dense = dense("key", key_shape or value_shape, 1, (heads, self.key_dim))
        self.value_dense = dense("value", value_shape, 1, (heads, self.value_dim))
        self.output_dense = dense("attention_output", (*query_shape[:-1], heads, self.value_dim), 2, width)

    def _penalize_activity(self, outputs: Any) -> None:
        """The four projections do it."""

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
    ) -> Tensor | tuple[Tensor, Tensor]:
        key = value if key is None else key
        layout = Layout(self._owner, self.attention_axes, query.shape, key.shape, value.shape)
        for dense, x in [(self.query_dense, query), (self.key_dense, key), (self.value_dense, value)]:
            check_inputs(self._owner, dense.input_spec, x)
        by_hand = any(mask is not None for mask in (value_mask, key_mask, attention_mask))
        kept = padding.real_keys(self._owner, by_hand, (value, value_mask), (key, key_mask))
        query, value, key = padding.blanked(query, value, key, query_mask, kept, attention_mask)
        masks = [] if kept is None else [layout.key_mask(kept)]
        masks += [] if attention_mask is None else [layout.attention_mask(attention_mask)]
        mask = reduce(ops.logical_and, masks) if masks else None
        seen = None if query_mask is None else layout.sequences(ops.cast(query_mask, "bool")[..., None, None])
        is_replaced = getattr(self._compute_attention, "__func__", None) is not MultiHeadAttention._compute_attention
        is_fused = not (return_attention_scores or is_replaced)

        if is_fused and query is key is value and self._can_pack():
            q, k, v = layout.sequences(self._packed_projection(query)), None, None
        else:
            q, k, v = map(layout.sequences, (self.query_dense(query), self.key_dense(key), self.value_dense(value)))
        if not is_fused:
            arguments = q, k, v, _visible(q, k, mask, seen, use_causal_mask), training, return_attention_scores
            is_older = len(signature(self._compute_attention).parameters) == 5
            mixed, scores = self._compute_attention(*arguments[:5] if is_older else arguments)
            output = self.output_dense(layout.restored(mixed))
            return (output, layout.scores(scores)) if return_attention_scores else output
        rate = self.dropout if training else 0.0
        noise = next_key(self.seed_generator) if rate else None
        scale, causal = self.key_dim**-0.5, bool(use_causal_mask)
        mixed = self._attention(q, k, v, mask, noise, scale=scale, causal=causal, dropout=rate)
        attended: Tensor = self.output_dense(layout.restored(mixed if seen is None else ops.where(seen, mixed, 0)))
        return attended

    def _can_pack(self) -> bool:
        """Whether one product does all that calling the three projections would."""
        is_replaced = any(
            Bindings.of(part).has_replacement for part in (self.query_dense, self.key_dense, self.value_dense)
        )
        return self.key_dim == self.value_dim and self.activity_regularizer is None and not is_replaced

    def _packed_projection(self, x: Tensor) -> Tensor:
        """Queries, keys and values from one product: (..., C) -> (..., 3, heads, D)."""
        parts, shape = (self.query_dense, self.key_dense, self.value_dense), (3, self.num_heads, self.key_dim)
        kernel = primitives.concatenate(*(part.kernel.value for part in parts), axis=1)
        biases = [part.bias.value for part in parts if part.bias is not None]
        bias = primitives.concatenate(*biases, axis=0) if biases else None
        return project(fused.linear, as_dtype(x, kernel.dtype), as_shape(kernel, (x.shape[-1], *shape)), bias, 1)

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
        scores = masked_softmax(ops.einsum("bthd,bshd->bhts", query * self.key_dim**-0.5, key), attention_mask)
        kept = random.dropout(scores, self.dropout, seed=self.seed_generator) if training and self.dropout else scores
        return ops.einsum("bhts,bshd->bthd", kept, value), scores


def _visible(q: Tensor, k: Any, mask: Any, seen: Any, causal: bool) -> Any:
    """All masks as one, which broadcasts to (B, T, S), or to (B, heads, T, S) if heads differ."""
    masks = [] if mask is None else [mask]
    masks += [] if seen is None else [ops.swapaxes(seen, 1, 2)]
    masks += [ops.tri(q.shape[1], k.shape[1], dtype="bool")[None, None]] if causal else []
    joined = reduce(ops.logical_and, masks) if masks else None
    return joined[:, 0] if joined is not None and joined.shape[1] == 1 else joined


def _as_tuple(value: int | Sequence[int] | None) -> tuple[int, ...] | None:
    return tuple(value) if isinstance(value, Sequence) else None if value is None else (value,)
