"""Multi-head attention."""

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

from mila import checks
from mila.layers.attention.heads import AttentionInHeads
from mila.layers.attention.projections import OF_WEIGHTS, projection
from mila.layers.hooks import alias
from mila.layers.layer import ConstraintLike, InitializerLike, RegularizerLike, Shape

__all__ = ["MultiHeadAttention"]

_PRIVATE_IN_KERAS = (
    *("query_dense", "key_dense", "value_dense", "output_dense", "num_heads", "key_dim", "value_dim", "dropout"),
    *("use_bias", "use_gate", "output_shape", "sliding_window", "flash_attention", "activity_regularizer", *OF_WEIGHTS),
)
"""The attributes that subclasses read and set with an underscore before the name."""


class MultiHeadAttention(AttentionInHeads):
    """Attends from `query` (B, T, C) to `value` (B, S, C') with `num_heads` heads, giving (B, T, C) by default.

    `attention_mask` (B, T, S) is true where a query may see a key. A query that may see none attends to nothing.
    In self-attention, `segments` (B, T) lets each step see only those with its own id. `sliding_window` hides keys that
    many steps away or more, and `use_gate` adds a sigmoid gate on the heads' output.
    """

    _shared_settings = (*OF_WEIGHTS, "activity_regularizer", "dtype_policy")
    _penalizes_outputs = False

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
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
        self.num_heads = checks.integer(self, "num_heads", num_heads)
        self.key_dim = checks.integer(self, "key_dim", key_dim)
        self.value_dim = self.key_dim if value_dim is None else checks.integer(self, "value_dim", value_dim)
        self.output_shape = self._as_tuple("output_shape", output_shape)
        self.attention_axes = self._as_tuple("attention_axes", attention_axes)
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)

    def _as_tuple(self, name: str, value: int | Sequence[int] | None) -> tuple[int, ...] | None:
        if value is None:
            return None
        items: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(item, Integral) for item in items):
            raise ValueError(f"{self._owner} needs `{name}` to be an integer or several, but got {value!r}.")
        return tuple(map(int, items))

    @cached_property
    def _inverse_sqrt_key_dim(self) -> float:  # type: ignore[override]
        return float(self.key_dim**-0.5)

    def _get_common_kwargs_for_sublayer(self) -> dict[str, Any]:
        return super()._get_common_kwargs_for_sublayer() | {"activity_regularizer": self.activity_regularizer}

    def build(self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None) -> None:
        keys, values = (self.num_heads, self.key_dim), (self.num_heads, self.value_dim)
        self.query_dense = projection(self, "query", query_shape, 1, keys)
        self.key_dense = projection(self, "key", key_shape or value_shape, 1, keys)
        if self.use_gate:
            self._gate_dense = projection(self, "gate", query_shape, 1, values, "sigmoid")
        self.value_dense = projection(self, "value", value_shape, 1, values)
        self._build_attention(len(query_shape) + 1)
        width = self.output_shape or query_shape[-1:]
        self.output_dense = projection(self, "attention_output", (*query_shape[:-1], *values), 2, width)

    def _build_attention(self, rank: int) -> None:
        """Sets what Keras's subclasses compute scores with, for projections of this rank."""
        shape = (1,) * (rank - 1)
        layout = self._layout(shape, shape, shape)
        self._attention_axes = tuple(layout.axes)
        self._dot_product_equation, self._combine_equation = layout.equations()


for _name in _PRIVATE_IN_KERAS:
    setattr(MultiHeadAttention, f"_{_name}", alias(_name))
