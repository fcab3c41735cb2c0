"""The attention of a decoder-only language model."""

from typing import Any

from mila import checks, initializers, ops, random
from mila.graph import Tensor
from mila.layers.bindings import bound
from mila.layers.core.dense import Dense
from mila.layers.language.cache import Cache
from mila.layers.language.rotary import RotaryEmbedding
from mila.layers.layer import InitializerLike, InputSpec, Layer, Shape
from mila.ops import fused
from mila.ops.attention import segment_ids
from mila.random.seeds import next_key

__all__ = ["CausalSelfAttention"]


class CausalSelfAttention(Layer):
    """Each step of (B, T, C) attends to itself and those before. One kernel gives queries, keys and values, in turn.

    Groups of heads may share one of `num_key_value_heads`, and `rotary` turns queries and keys by their `positions`.
    With `segments` (B, T), a step sees only those with its own id.
    """

    _shared_settings = ("dtype_policy",)
    _attention = bound(fused.multi_head_attention)

    def __init__(
        self,
        num_heads: int,
        head_dim: int,
        num_key_value_heads: int | None = None,
        rotary: RotaryEmbedding | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        output_initializer: InitializerLike = "glorot_uniform",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = checks.integer(self, "num_heads", num_heads)
        self.head_dim = checks.integer(self, "head_dim", head_dim)
        groups = num_heads if num_key_value_heads is None else num_key_value_heads
        self.num_key_value_heads = checks.integer(self, "num_key_value_heads", groups)
        if num_heads % groups:
            raise ValueError(f"{self._owner} needs {num_heads=} to be a multiple of {num_key_value_heads=}.")
        self.rotary = rotary
        self.dropout = checks.number(self, "dropout", dropout, "[0, 1)")
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.output_initializer = initializers.get(output_initializer)
        self.seed = seed
        self.seed_generator = random.SeedGenerator(seed) if self.dropout else None
        self.input_spec = InputSpec(ndim=3)

    def build(self, input_shape: Shape) -> None:
        width, mixed = input_shape[-1], self.num_heads * self.head_dim
        packed = mixed + 2 * self.num_key_value_heads * self.head_dim
        self.input_dense = self._projection("query_key_value", width, packed, self.kernel_initializer)
        self.output_dense = self._projection("attention_output", mixed, width, self.output_initializer)
        self.input_spec = InputSpec(ndim=3, axes={-1: width})

    def _projection(self, name: str, features: Any, units: Any, initializer: InitializerLike) -> Dense:
        layer = Dense(units, None, self.use_bias, initializer, dtype=self.dtype_policy, name=name)
        layer.build((None, None, features))
        return layer

    def call(
        self,
        inputs: Tensor,
        cache: Cache | None = None,
        training: bool = False,
        positions: Tensor | None = None,
        segments: Tensor | None = None,
    ) -> Tensor:
        batch, length, _ = inputs.shape
        heads, groups, depth = self.num_heads, self.num_key_value_heads, self.head_dim
        packed = ops.reshape(self.input_dense(inputs), (batch, length, heads + 2 * groups, depth))
        ids = segment_ids(self._owner, segments, (batch, length), (batch, length))
        if cache is not None:
            checks.unsupported(self, segments=segments)
            mixed = cache.attend(self, *self._unpacked(packed, cache.positions))
        elif self.rotary is None:
            parts = ops.reshape(packed, (batch, length, heads // groups + 2, groups, depth))
            mixed = self._attend(parts, None, None, ids, training)
        else:
            q, k, v = self._unpacked(packed, positions)
            mixed = self._attend(q, k, v, ids, training)
        output: Tensor = self.output_dense(ops.reshape(mixed, (batch, length, heads * depth)))
        return output

    def _unpacked(self, packed: Tensor, positions: Tensor | None) -> list[Tensor]:
        keys_start, values_start = self.num_heads, self.num_heads + self.num_key_value_heads
        if self.rotary is None:
            return ops.split(packed, [keys_start, values_start], axis=2)
        queries_and_keys, values = ops.split(packed, [values_start], axis=2)
        return [*ops.split(self.rotary(queries_and_keys, positions), [keys_start], axis=2), values]

    def _attend(self, q: Tensor, k: Tensor | None, v: Tensor | None, ids: Tensor | None, training: bool) -> Tensor:
        rate = self.dropout if training else 0.0
        noise = next_key(self.seed_generator) if rate else None
        return self._attention(q, k, v, None, noise, ids, scale=self.head_dim**-0.5, causal=True, dropout=rate)
