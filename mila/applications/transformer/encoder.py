"""A stack of blocks in which every step sees all."""

from collections.abc import Callable
from typing import Any

from mila import ops
from mila.applications.transformer.block import Block, Sight
from mila.applications.transformer.parts import Parts
from mila.applications.transformer.positions import DistanceBias
from mila.graph import Tensor
from mila.layers import Layer
from mila.ops.fused.attention import narrowed


class Encoder(Layer):
    """Gives the last hidden states (B, T, width). `embeddings` makes its first ones, unless it is given those."""

    def __init__(self, parts: Parts, embeddings: Callable[[Parts], Layer] | None, name: str) -> None:
        super().__init__(dtype=parts.dtype, autocast=False, name=name)
        self._parts, self._embeddings_class = parts, embeddings

    def build(self, input_shape: Any) -> None:
        parts, style = self._parts, self._parts.style
        self.embeddings = None if self._embeddings_class is None else self._embeddings_class(parts)
        if self.embeddings is not None:
            self.embeddings.build(input_shape)
        self.distance_bias = DistanceBias(parts, is_causal=False) if style.positions == "relative" else None
        self.drop = parts.dropout(style.embedding_dropout)
        self.blocks = [Block(parts, number) for number in range(style.num_layers)]
        self.final_norm = None if style.norm_place == "after" else parts.norm("final_norm")
        self.final_drop = parts.dropout(style.final_dropout, "final_dropout")

    def call(
        self,
        inputs: Tensor,
        real: Tensor | None = None,
        segments: Tensor | None = None,
        only_first: bool = False,
        **embedded_with: Any,
    ) -> Any:
        """`real` (B, T) says which steps are no padding. With `only_first`, it gives the first step alone."""
        x = self.drop(inputs if self.embeddings is None else self.embeddings(inputs, **embedded_with))
        length = x.shape[1]
        mask = None if self.distance_bias is None else self.distance_bias(ops.arange(length)[None], length)
        sight = Sight(segments=segments, mask=mask if real is None else narrowed(mask, real[:, None, None]))
        for block in self.blocks:
            x = block(x, sight, only_first and block is self.blocks[-1])
        return self.final_drop(x if self.final_norm is None else self.final_norm(x))
