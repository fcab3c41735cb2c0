"""Attention with fewer heads of keys and values than of queries."""

from typing import Any

from mila import checks, ops, random
from mila.graph import Tensor
from mila.layers.attention.heads import AttentionInHeads
from mila.layers.attention.layout import Layout
from mila.layers.attention.projections import OF_WEIGHTS, projection
from mila.layers.input_spec import InputSpec, check_inputs
from mila.layers.layer import ConstraintLike, InitializerLike, Layer, RegularizerLike, Shape

__all__ = ["GroupQueryAttention", "GroupedQueryAttention"]


class GroupedQueryAttention(AttentionInHeads):
    """Multi-head attention in which groups of query heads share a head of keys and values: (B, T, C) -> (B, T, C).

    `sliding_window` hides keys that many steps away or more, and `use_gate` adds a sigmoid gate on the heads' output.
    It is called as `MultiHeadAttention` is.
    """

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

    def _layout(self, query: Tensor, key: Tensor, value: Tensor) -> Layout:
        check_inputs(self._owner, [InputSpec(ndim=3)] * 3, [query, key, value])
        return Layout(self._owner, None, query.shape, key.shape, value.shape)

    def _input_projections(self) -> tuple[Layer, Layer, Layer]:
        return self._query_dense, self._key_dense, self._value_dense

    def _project_output(self, heads: Tensor, query: Tensor) -> Tensor:
        output: Tensor = self._output_dense(heads * ops.sigmoid(self._gate_dense(query)) if self.use_gate else heads)
        return output

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if "_constructed_with" in vars(self):
            return config
        del config["flash_attention"]
        return {"activity_regularizer": None} | config


GroupQueryAttention = GroupedQueryAttention
