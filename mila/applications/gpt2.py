"""GPT-2."""

from functools import partial
from typing import Any

from mila import checks, layers, ops
from mila.applications import formats
from mila.applications.language_model import LanguageModel
from mila.graph import Tensor
from mila.layers.language.cache import Cache
from mila.layers.language.causal_attention import CausalSelfAttention


class GPT2(LanguageModel):
    """A transformer with learned positions, LayerNorm and GELU. The defaults are those of the 124M model.

    `attention_dropout` and `embedding_dropout` follow `dropout` unless they are given.
    """

    _format = formats.GPT2

    def __init__(
        self,
        vocabulary_size: int = 50257,
        context_length: int = 1024,
        width: int = 768,
        num_layers: int = 12,
        num_heads: int = 12,
        *,
        mlp_width: int | None = None,
        dropout: float = 0.0,
        attention_dropout: float | None = None,
        embedding_dropout: float | None = None,
        use_bias: bool = True,
        approximate_gelu: bool = True,
        epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(vocabulary_size, context_length, width, num_layers, num_heads, **kwargs)
        if width % num_heads:
            raise ValueError(f"GPT2 needs {width=} to be a multiple of {num_heads=}.")
        self.mlp_width = 4 * width if mlp_width is None else checks.integer(self, "mlp_width", mlp_width)
        self.dropout = checks.number(self, "dropout", dropout, "[0, 1)")
        self.attention_dropout, self.embedding_dropout = attention_dropout, embedding_dropout
        self.use_bias, self.approximate_gelu, self.epsilon = use_bias, approximate_gelu, epsilon
        self.build((None, None))

    def build(self, input_shape: Any) -> None:
        self.token_embedding = self._embedding(self.vocabulary_size, "token_embedding")
        self.position_embedding = self._embedding(self.context_length, "position_embedding")
        self.drop = self._built(self._dropout(self.embedding_dropout))
        self.blocks = [self._built(GPT2Block(self, f"block_{number}")) for number in range(self.num_layers)]
        self.final_norm = self._built(self._norm("final_norm"))
        self.head = self._head()

    def _rate(self, own_rate: float | None) -> float:
        return self.dropout if own_rate is None else own_rate

    def _dropout(self, own_rate: float | None = None) -> layers.Layer:
        return layers.Dropout(self._rate(own_rate), dtype=self.dtype_policy, name="dropout")

    def _norm(self, name: str) -> layers.Layer:
        return layers.LayerNormalization(epsilon=self.epsilon, center=self.use_bias, dtype=self.dtype_policy, name=name)

    def _features(self, ids: Tensor, positions: Tensor, cache: Cache | None, segments: Tensor | None = None) -> Any:
        x = self.drop(self.token_embedding(ids) + self.position_embedding(positions))
        for block in self.blocks:
            x = block(x, cache, segments)
        return x


class GPT2Block(layers.Layer):
    def __init__(self, model: GPT2, name: str) -> None:
        super().__init__(dtype=model.dtype_policy, name=name)
        shared: dict[str, Any] = {"use_bias": model.use_bias, "dtype": model.dtype_policy}
        # All branches add to one stream, so the kernels that end them start smaller.
        inner, last = model._normal(), model._normal((2 * model.num_layers) ** -0.5)
        self.attention_norm = model._norm("attention_norm")
        self.attention = CausalSelfAttention(
            model.num_heads,
            model.width // model.num_heads,
            dropout=model._rate(model.attention_dropout),
            kernel_initializer=inner,
            output_initializer=last,
            name="attention",
            **shared,
        )
        self.mlp_norm = model._norm("mlp_norm")
        self.up = layers.Dense(model.mlp_width, kernel_initializer=inner, name="up", **shared)
        self.gelu = partial(ops.gelu, approximate=model.approximate_gelu)
        self.down = layers.Dense(model.width, kernel_initializer=last, name="down", **shared)
        self.drop = model._dropout()

    def call(self, x: Tensor, cache: Cache | None = None, segments: Tensor | None = None) -> Any:
        x = x + self.drop(self.attention(self.attention_norm(x), cache, segments=segments))
        return x + self.drop(self.down(self.gelu(self.up(self.mlp_norm(x)))))
