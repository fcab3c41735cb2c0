"""Llama."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mila import checks, layers
from mila.applications import formats
from mila.applications.language_model import LanguageModel
from mila.graph import Tensor
from mila.layers.language.cache import Cache
from mila.layers.language.causal_attention import CausalSelfAttention
from mila.layers.language.rotary import RotaryEmbedding

_SCALINGS = {
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


class Llama(LanguageModel):
    """A transformer with rotary positions, RMSNorm, grouped-query attention and SwiGLU. `dropout` acts on attention.

    `rope_scaling` is written as in a Hugging Face config, with the `rope_type` "linear" or "llama3".
    """

    _format = formats.LLAMA

    def __init__(
        self,
        vocabulary_size: int,
        context_length: int,
        width: int,
        num_layers: int,
        num_heads: int,
        *,
        num_key_value_heads: int | None = None,
        head_dim: int | None = None,
        mlp_width: int | None = None,
        rope_theta: float = 10000.0,
        rope_scaling: Mapping[str, Any] | None = None,
        dropout: float = 0.0,
        epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(vocabulary_size, context_length, width, num_layers, num_heads, **kwargs)
        self.num_key_value_heads = num_heads if num_key_value_heads is None else num_key_value_heads
        self.head_dim = checks.integer(self, "head_dim", width // num_heads if head_dim is None else head_dim)
        self.mlp_width = checks.integer(self, "mlp_width", 8 * width // 3 if mlp_width is None else mlp_width)
        self.rope_theta = checks.number(self, "rope_theta", rope_theta, "(0, inf)")
        self.rope_scaling = None if rope_scaling is None else _checked_scaling(rope_scaling)
        self.dropout, self.epsilon = dropout, epsilon
        self.build((None, None))

    def build(self, input_shape: Any) -> None:
        self.token_embedding = self._embedding(self.vocabulary_size, "token_embedding")
        self.blocks = [self._built(LlamaBlock(self, f"block_{number}")) for number in range(self.num_layers)]
        self.final_norm = self._built(self._norm("final_norm"))
        self.head = self._head()

    def _norm(self, name: str) -> layers.Layer:
        return layers.RMSNormalization(epsilon=self.epsilon, dtype=self.dtype_policy, name=name)

    def _rotary(self) -> RotaryEmbedding:
        scaling = self.rope_scaling or {}
        factor = scaling.get("factor", 1.0)
        if scaling.get("rope_type") == "llama3":
            # Pairs that turn often within the original context keep their speed, and the slowest get the whole factor.
            _, low, high, original = (scaling[key] for key in _SCALINGS["llama3"])
            turns = original / (2 * np.pi * self.rope_theta ** (np.arange(0, self.head_dim, 2) / self.head_dim))
            factor = 1 / np.interp(turns, [low, high], [1 / factor, 1])
        return RotaryEmbedding(self.rope_theta, factor, dtype=self.dtype_policy, name="rotary")

    def _features(self, ids: Tensor, positions: Tensor, cache: Cache | None, segments: Tensor | None = None) -> Any:
        x = self.token_embedding(ids)
        for block in self.blocks:
            x = block(x, cache, positions, segments)
        return x


class LlamaBlock(layers.Layer):
    def __init__(self, model: Llama, name: str) -> None:
        super().__init__(dtype=model.dtype_policy, name=name)
        shared: dict[str, Any] = {"use_bias": False, "kernel_initializer": model._normal(), "dtype": model.dtype_policy}
        self.attention_norm = model._norm("attention_norm")
        self.attention = CausalSelfAttention(
            model.num_heads,
            model.head_dim,
            model.num_key_value_heads,
            model._rotary(),
            model.dropout,
            output_initializer=model._normal(),
            name="attention",
            **shared,
        )
        self.mlp_norm = model._norm("mlp_norm")
        self.gate = layers.Dense(model.mlp_width, "silu", name="gate", **shared)
        self.up = layers.Dense(model.mlp_width, name="up", **shared)
        self.down = layers.Dense(model.width, name="down", **shared)

    def call(
        self, x: Tensor, cache: Cache | None = None, positions: Tensor | None = None, segments: Tensor | None = None
    ) -> Any:
        x = x + self.attention(self.attention_norm(x), cache, positions=positions, segments=segments)
        y = self.mlp_norm(x)
        return x + self.down(self.gate(y) * self.up(y))


def _checked_scaling(scaling: Mapping[str, Any]) -> dict[str, Any]:
    kind: Any = checks.one_of("Llama", "rope_type", scaling.get("rope_type"), _SCALINGS)
    checks.unsupported("Llama", **{key: scaling[key] for key in scaling.keys() - {"rope_type", *_SCALINGS[kind]}})
    for key in _SCALINGS[kind]:
        checks.number("Llama", key, scaling.get(key), "(0, inf)")
    return dict(scaling)
