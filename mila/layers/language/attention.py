"""The attention of transformers whose weights are published as matrices, and which may decode with a cache."""

from functools import partial
from typing import Any, ClassVar

from mila import checks, initializers, ops
from mila.graph import Tensor
from mila.graph.sizes import Size
from mila.layers.bindings import bound
from mila.layers.core.dense import Dense
from mila.layers.language.cache import Cache
from mila.layers.language.rotary import RotaryEmbedding
from mila.layers.layer import InitializerLike, InputSpec, Layer, Shape
from mila.ops import fused
from mila.ops.attention import segment_ids
from mila.ops.fused.attention import narrowed
from mila.random.seeds import dropout_generator, next_key

__all__ = ["CausalSelfAttention"]


class _Attention(Layer):
    """An `attention_mask` has four axes that broadcast to (B, heads, T, S). It is boolean, or adds to the scores."""

    _shared_settings = ("dtype_policy",)
    _attention = bound(fused.multi_head_attention)

    def __init__(
        self,
        num_heads: int,
        head_dim: int,
        *,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_bias: bool | None = None,
        scale: float | None = None,
        soft_cap: float | None = None,
        kernel_initializer: InitializerLike = "glorot_uniform",
        output_initializer: InitializerLike = "glorot_uniform",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = checks.integer(self, "num_heads", num_heads)
        self.head_dim = checks.integer(self, "head_dim", head_dim)
        self.dropout = checks.number(self, "dropout", dropout, "[0, 1)")
        self.use_bias, self.output_bias = use_bias, output_bias
        self.scale = None if scale is None else checks.number(self, "scale", scale, "(0, inf)")
        self.soft_cap = None if soft_cap is None else checks.number(self, "soft_cap", soft_cap, "(0, inf)")
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.output_initializer = initializers.get(output_initializer)
        self.seed = seed
        self.seed_generator = dropout_generator(self.dropout, seed)
        self.input_spec = InputSpec(ndim=3)

    def _into_heads(self, name: str, width: int, heads: int) -> Dense:
        return self._dense(name, width, heads * self.head_dim, self.use_bias, self.kernel_initializer)

    def _out_of_heads(self, width: int) -> Dense:
        use_bias = self.use_bias if self.output_bias is None else self.output_bias
        return self._dense("attention_output", self.num_heads * self.head_dim, width, use_bias, self.output_initializer)

    def _dense(self, name: str, features: int, units: int, use_bias: bool, initializer: InitializerLike) -> Dense:
        layer = Dense(units, use_bias=use_bias, kernel_initializer=initializer, dtype=self.dtype_policy, name=name)
        layer.build((None, None, features))
        return layer

    def _settings(self) -> dict[str, Any]:
        cap = {"cap": self.soft_cap} if self.soft_cap else {}
        return {"scale": self.scale or self.head_dim**-0.5, **cap}

    def _attend(
        self, parts: list[Any], mask: Tensor | None, ids: Tensor | None, causal: bool, training: bool
    ) -> Tensor:
        """`parts` are queries, keys and values, of which the later may be packed into the earlier."""
        rate = self.dropout if training else 0.0
        noise = next_key(self.seed_generator) if rate else None
        settings = self._settings()
        if mask is not None and mask.dtype != "bool":
            batch, length, *_ = parts[0].shape
            mask = ops.broadcast_to(mask, (batch, self.num_heads, length, mask.shape[-1]))
            settings["learns_mask"] = True
        return self._attention(*parts, mask, noise, ids, causal=causal, dropout=rate, **settings)


class SelfAttention(_Attention):
    """Each step of (B, T, C) attends to all. One kernel gives queries, keys and values, in turn."""

    is_causal: ClassVar[bool] = False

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
        *,
        window: int | None = None,
        query_norm: Layer | None = None,
        key_norm: Layer | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"kernel_initializer": kernel_initializer, "output_initializer": output_initializer}
        super().__init__(num_heads, head_dim, dropout=dropout, use_bias=use_bias, seed=seed, **kwargs)
        groups = num_heads if num_key_value_heads is None else num_key_value_heads
        self.num_key_value_heads = checks.integer(self, "num_key_value_heads", groups)
        if num_heads % groups:
            raise ValueError(f"{self._owner} needs {num_heads=} to be a multiple of {num_key_value_heads=}.")
        self.window = None if window is None else checks.integer(self, "window", window)
        self.rotary, self.query_norm, self.key_norm = rotary, query_norm, key_norm

    @property
    def heads(self) -> tuple[int, int, int]:
        """Of queries, keys and values."""
        return self.num_heads, self.num_key_value_heads, self.num_key_value_heads

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1]
        self.input_dense = self._into_heads("query_key_value", width, sum(self.heads))
        self.output_dense = self._out_of_heads(width)
        for part in (self.rotary, self.query_norm, self.key_norm):
            if part is not None:
                part.build((None, None, None, self.head_dim))
        self.input_spec = InputSpec(ndim=3, axes={-1: width})

    def call(
        self,
        inputs: Tensor,
        cache: Cache | None = None,
        training: bool = False,
        positions: Tensor | None = None,
        segments: Tensor | None = None,
        attention_mask: Tensor | None = None,
    ) -> Tensor:
        batch, length, _ = inputs.shape
        packed = ops.reshape(self.input_dense(inputs), (batch, length, sum(self.heads), self.head_dim))
        ids = segment_ids(self._owner, segments, (batch, length), (batch, length))
        if cache is not None:
            checks.unsupported(self, segments=segments)
            q, k, v = self._unpacked(packed, cache.positions)
            mixed = cache.attend(self, q, k, v, attention_mask, window=self.window or 0, **self._settings())
        else:
            mask = self._in_window(attention_mask, length)
            mixed = self._attend(self._parts(packed, positions), mask, ids, self.is_causal, training)
        output: Tensor = self.output_dense(ops.reshape(mixed, (batch, length, self.num_heads * self.head_dim)))
        return output

    def _parts(self, packed: Tensor, positions: Tensor | None) -> list[Any]:
        """The kernel reads them in place, unless something changes them first."""
        if self.rotary or self.query_norm or self.key_norm:
            return self._unpacked(packed, positions)
        batch, length, heads, depth = packed.shape
        groups = self.num_key_value_heads
        return [ops.reshape(packed, (batch, length, heads // groups, groups, depth)), None, None]

    def _unpacked(self, packed: Tensor, positions: Tensor | None) -> list[Tensor]:
        keys_start, values_start = self.num_heads, self.num_heads + self.num_key_value_heads
        if self.rotary and not (self.query_norm or self.key_norm):
            queries_and_keys, v = ops.split(packed, [values_start], axis=2)
            return [*ops.split(self.rotary(queries_and_keys, positions), [keys_start], axis=2), v]
        q, k, v = ops.split(packed, [keys_start, values_start], axis=2)
        q, k = (norm(x) if norm else x for x, norm in [(q, self.query_norm), (k, self.key_norm)])
        return [self.rotary(q, positions), self.rotary(k, positions), v] if self.rotary else [q, k, v]

    def _in_window(self, mask: Tensor | None, length: int) -> Tensor | None:
        """A free length may turn out longer than the window."""
        if self.window is None or (length <= self.window and not isinstance(length, Size)):
            return mask
        places = ops.arange(length)
        return narrowed(mask, abs(places[None, None, :, None] - places) < self.window)


class CausalSelfAttention(SelfAttention):
    """Each step of (B, T, C) attends to itself and those before. One kernel gives queries, keys and values, in turn.

    Groups of heads may share one of `num_key_value_heads`, and `rotary` turns queries and keys by their `positions`.
    With `segments` (B, T), a step sees only those with its own id, and with a `window` only so many of the latest.
    """

    is_causal = True


class CrossAttention(_Attention):
    """Each step of (B, T, C) attends to all of a `memory` (B, S, C). A cache keeps its keys and values."""

    def build(self, input_shape: Shape) -> None:
        self.query_dense = self._into_heads("query", input_shape[-1], self.num_heads)
        self.memory_dense = self._into_heads("key_value", input_shape[-1], 2 * self.num_heads)
        self.output_dense = self._out_of_heads(input_shape[-1])

    def call(
        self,
        inputs: Tensor,
        memory: Tensor | None,
        cache: Cache | None = None,
        training: bool = False,
        attention_mask: Tensor | None = None,
    ) -> Tensor:
        batch, length, _ = inputs.shape
        heads = self.num_heads, self.head_dim
        q = ops.reshape(self.query_dense(inputs), (batch, length, *heads))
        project = partial(self.memory_dense, memory)
        remembered = project() if cache is None else cache.kept(self, project)
        keys_and_values = ops.reshape(remembered, (*remembered.shape[:2], 2, *heads))
        mixed = self._attend([q, keys_and_values, None], attention_mask, ids=None, causal=False, training=training)
        output: Tensor = self.output_dense(ops.reshape(mixed, (batch, length, self.num_heads * self.head_dim)))
        return output
