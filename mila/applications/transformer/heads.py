"""From an encoder's hidden states to a task's logits."""

from typing import Any

from mila import ops
from mila.applications.transformer.parts import Parts
from mila.graph import Tensor
from mila.layers import Layer


class Head(Layer):
    """Logits for each step, (B, T, width) -> (B, T, count), or if it `pools` for each row: (B, count)."""

    def __init__(self, parts: Parts, count: int, pools: bool) -> None:
        super().__init__(dtype=parts.dtype, name="head")
        self._parts, self._count, self._pools = parts, count, pools
        self.build((None, None, parts.style.width))

    def build(self, input_shape: Any) -> None:
        parts, style = self._parts, self._parts.style
        has_hidden = self._pools and style.head_activation is not None
        self.hidden = parts.dense("hidden", style.width, style.head_activation) if has_hidden else None
        self.drop = parts.dropout(style.head_dropout)
        width = 2 * style.width if self._pools and style.pooling == "first_and_mean" else style.width
        self.logits = parts.dense("logits", self._count, width=width)

    @property
    def reads_only_first(self) -> bool:
        return self._pools and self._parts.style.pooling != "first_and_mean"

    def call(self, x: Tensor) -> Any:
        if self.reads_only_first:
            x = x[:, 0]
        elif self._pools:
            x = ops.concatenate([x[:, 0], ops.mean(x[:, 1:], axis=1)], axis=-1)
        return self.logits(self.drop(x if self.hidden is None else self.hidden(x)))
