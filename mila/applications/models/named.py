"""The decoders that can also be made afresh, from their sizes."""

from collections.abc import Mapping
from typing import Any

from mila import checks
from mila.applications.models.decoder import PretrainedDecoder


class GPT2(PretrainedDecoder):
    """A transformer with learned positions, LayerNorm and GELU. The defaults are those of the 124M model.

    `attention_dropout` and `embedding_dropout` follow `dropout` unless they are given.
    """

    family = "gpt2"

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
        approximate_gelu: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            vocabulary_size=checks.integer(self, "vocabulary_size", vocabulary_size),
            context_length=checks.integer(self, "context_length", context_length),
            width=width,
            num_layers=num_layers,
            num_heads=num_heads,
            mlp_width=4 * checks.integer(self, "width", width) if mlp_width is None else mlp_width,
            dropout=dropout,
            approximate_gelu=approximate_gelu,
            **kwargs,
        )


class Llama(PretrainedDecoder):
    """A transformer with rotary positions, RMSNorm, grouped-query attention and SwiGLU. `dropout` acts on attention.

    `rope_scaling` is written as in a Hugging Face config, with the `rope_type` "linear", "llama3" or "yarn".
    """

    family = "llama"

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
        **kwargs: Any,
    ) -> None:
        width, num_heads = checks.integer(self, "width", width), checks.integer(self, "num_heads", num_heads)
        super().__init__(
            vocabulary_size=checks.integer(self, "vocabulary_size", vocabulary_size),
            context_length=checks.integer(self, "context_length", context_length),
            width=width,
            num_layers=num_layers,
            num_heads=num_heads,
            num_key_value_heads=num_heads if num_key_value_heads is None else num_key_value_heads,
            head_dim=width // num_heads if head_dim is None else head_dim,
            mlp_width=8 * width // 3 if mlp_width is None else mlp_width,
            rope_theta=rope_theta,
            rope_scaling=rope_scaling,
            **kwargs,
        )
