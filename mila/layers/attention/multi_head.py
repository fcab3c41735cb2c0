"""Multi-head attention."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mila import checks, random
from mila.graph import Tensor
from mila.layers.attention.heads import AttentionInHeads
from mila.layers.attention.layout import Layout
from mila.layers.attention.projections import OF_WEIGHTS, projection
from mila.layers.layer import ConstraintLike, InitializerLike, Layer, RegularizerLike, Shape

__all__ = ["MultiHeadAttention"]


class MultiHeadAttention(AttentionInHeads):
    """Attends from `query` (B, T, C) to `value` (B, S, C') with `num_heads` heads, giving (B, T, C) by default.

    `attention_mask` (B, T, S) is true where a query may see a key. A query that may see none attends to nothing.
    In self-attention, `segments` (B, T) lets each step see only those with its own id.
    """

    _shared_settings = (*OF_WEIGHTS, "activity_regularizer", "dtype_policy")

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

    def _layout(self, query: Tensor, key: Tensor, value: Tensor) -> Layout:
        return Layout(self._owner, self.attention_axes, query.shape, key.shape, value.shape)

    def _input_projections(self) -> tuple[Layer, Layer, Layer]:
        return self.query_dense, self.key_dense, self.value_dense

    def _project_output(self, heads: Tensor, query: Tensor) -> Tensor:
        output: Tensor = self.output_dense(heads)
        return output


def _as_tuple(value: int | Sequence[int] | None) -> tuple[int, ...] | None:
    return tuple(value) if isinstance(value, Sequence) else None if value is None else (value,)
