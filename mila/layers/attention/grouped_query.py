"""Attention with fewer heads of keys and values than of queries."""

from functools import cached_property
from typing import Any

from mila import checks
from mila.graph import Tensor
from mila.layers.attention.heads import AttentionInHeads
from mila.layers.attention.layout import Layout
from mila.layers.attention.projections import OF_WEIGHTS, projection
from mila.layers.hooks import alias
from mila.layers.layer import ConstraintLike, InitializerLike, RegularizerLike, Shape

__all__ = ["GroupQueryAttention", "GroupedQueryAttention"]


class GroupedQueryAttention(AttentionInHeads):
    """Multi-head attention in which groups of query heads share a head of keys and values: (B, T, C) -> (B, T, C).

    `sliding_window` hides keys that many steps away or more, and `use_gate` adds a sigmoid gate on the heads' output.
    It is called as `MultiHeadAttention` is.
    """

    _shared_settings = (*OF_WEIGHTS, "dtype_policy")
    _dot_product_equation, _combine_equation = "bthd,bshd->bhts", "bhts,bshd->bthd"
    _inverse_sqrt_head_dim = alias("_inverse_sqrt_key_dim")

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
        kwargs["activity_regularizer"] = activity_regularizer
        super().__init__(dropout, use_bias, sliding_window, flash_attention, use_gate, seed, **kwargs)
        self.head_dim = checks.integer(self, "head_dim", head_dim)
        self.num_query_heads = checks.integer(self, "num_query_heads", num_query_heads)
        self.num_key_value_heads = checks.integer(self, "num_key_value_heads", num_key_value_heads)
        if num_query_heads % num_key_value_heads:
            raise ValueError(f"num_query_heads={num_query_heads} must be a multiple of {num_key_value_heads=}.")
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)

    @property
    def num_repeats(self) -> int:
        """How many heads of queries share one of keys and values."""
        return self.num_query_heads // self.num_key_value_heads

    @cached_property
    def _inverse_sqrt_key_dim(self) -> float:  # type: ignore[override]
        return float(self.head_dim**-0.5)

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:
        heads, shared_heads = (self.num_query_heads, self.head_dim), (self.num_key_value_heads, self.head_dim)
        self._query_dense = projection(self, "query", query_shape, 1, heads)
        self._key_dense = projection(self, "key", key_shape or value_shape, 1, shared_heads)
        if self.use_gate:
            self._gate_dense = projection(self, "gate", query_shape, 1, heads, "sigmoid")
        self._value_dense = projection(self, "value", value_shape, 1, shared_heads)
        self._output_dense = projection(self, "attention_output", (*query_shape[:-1], *heads), 2, query_shape[-1:])

    def _layout(self, query: Shape, key: Shape, value: Shape) -> Layout:
        if len(query) != 3:
            raise ValueError(f"{self._owner} expected a query (B, T, C), but got shape {query}.")
        return super()._layout(query, key, value)

    def _compute_attention(  # type: ignore[override]
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None = None,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Keras's arguments do not say whether the scores are wanted, so this always gives them."""
        return super()._compute_attention(query, key, value, attention_mask, training, True, use_causal_mask)


GroupQueryAttention = GroupedQueryAttention
