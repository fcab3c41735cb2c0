"""Attention with fewer heads of keys and values than of queries."""

import operator
from functools import reduce
from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor
from mila.layers.activations.softmax import masked_softmax
from mila.layers.attention import padding
from mila.layers.attention.projections import OF_WEIGHTS, projection
from mila.layers.input_spec import InputSpec, check_inputs
from mila.layers.layer import ConstraintLike, InitializerLike, Layer, RegularizerLike, Shape

__all__ = ["GroupQueryAttention", "GroupedQueryAttention"]


class GroupedQueryAttention(Layer):
    """Multi-head attention in which groups of query heads share a head of keys and values: (B, T, C) -> (B, T, C).

    `sliding_window` hides keys that many steps away or more, and `use_gate` adds a sigmoid gate on the heads' output.
    """

    supports_masking = True
    _shared_settings = (*OF_WEIGHTS, "dtype_policy")

    def __init__(
        self,
        head_dim: int,
        num_query_heads: int,
        num_key_value_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        use_gate: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(activity_regularizer=activity_regularizer, **kwargs)
        self.head_dim = checks.integer(self, "head_dim", head_dim)
        self.num_query_heads = checks.integer(self, "num_query_heads", num_query_heads)
        self.num_key_value_heads = checks.integer(self, "num_key_value_heads", num_key_value_heads)
        if num_query_heads % num_key_value_heads:
            raise ValueError(f"num_query_heads={num_query_heads} must be a multiple of {num_key_value_heads=}.")
        self.dropout = checks.number(self, "dropout", dropout, "[0, 1)")
        self.sliding_window = None if sliding_window is None else checks.integer(self, "sliding_window", sliding_window)
        self.use_bias, self.use_gate, self.flash_attention, self.seed = use_bias, use_gate, flash_attention, seed
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)
        self.seed_generator = random.SeedGenerator(seed) if dropout else None

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:
        heads, shared_heads = (self.num_query_heads, self.head_dim), (self.num_key_value_heads, self.head_dim)
        self._query_dense = projection(self, "query", query_shape, 1, heads)
        self._key_dense = projection(self, "key", key_shape or value_shape, 1, shared_heads)
        if self.use_gate:
            self._gate_dense = projection(self, "gate", query_shape, 1, heads)
        self._value_dense = projection(self, "value", value_shape, 1, shared_heads)
        self._output_dense = projection(self, "attention_output", (*query_shape[:-1], *heads), 2, query_shape[-1:])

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
        check_inputs(self._owner, [InputSpec(ndim=3)] * 3, [query, key, value])
        by_hand = any(mask is not None for mask in (value_mask, key_mask, attention_mask))
        kept = padding.real_keys(self._owner, by_hand, (value, value_mask), (key, key_mask))
        query, value, key = padding.blanked(query, value, key, query_mask, kept, attention_mask)
        needs_scores = return_attention_scores or bool(training and self.dropout)
        distance = ops.arange(query.shape[1])[:, None] - ops.arange(value.shape[1])
        mask = _all_of(
            attention_mask,
            None if query_mask is None else query_mask[..., None],
            None if kept is None else kept[:, None],
            None if self.sliding_window is None else abs(distance) < self.sliding_window,
            distance >= 0 if use_causal_mask and needs_scores else None,
        )
        group = self.num_query_heads // self.num_key_value_heads
        q = self._query_dense(query)
        k = ops.repeat(self._key_dense(key), group, axis=2)
        v = ops.repeat(self._value_dense(value), group, axis=2)
        if needs_scores:
            weights = scores = masked_softmax(ops.einsum("bqnh,bknh->bnqk", q * self.head_dim**-0.5, k), mask)
            if training and self.dropout:
                weights = random.dropout(scores, self.dropout, seed=self.seed_generator)
            heads = ops.einsum("bnqk,bknh->bqnh", weights, v)
        else:
            heads = ops.dot_product_attention(q, k, v, mask=mask, is_causal=use_causal_mask)
        output = self._output_dense(heads * ops.sigmoid(self._gate_dense(query)) if self.use_gate else heads)
        return (output, scores) if return_attention_scores else output

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if "_constructed_with" in vars(self):
            return config
        del config["flash_attention"]
        return {"activity_regularizer": None} | config


def _all_of(*masks: Tensor | None) -> Tensor | None:
    """Combines masks of shape (T, S), (B, T, S) or (B, heads, T, S)."""
    given = [ops.cast(mask, "bool")[..., *[None] * (4 - mask.ndim), :, :] for mask in masks if mask is not None]
    return reduce(operator.and_, given) if given else None


GroupQueryAttention = GroupedQueryAttention
