from collections.abc import Sequence
from typing import Any

from mila import ops
from mila.graph.tensor import Tensor
from mila.layers.layer import Layer


def masked_softmax(x: Tensor, mask: Tensor | None, axis: int | Sequence[int] = -1) -> Tensor:
    """A softmax over one or several axes that gives zero wherever the boolean mask is off."""
    if mask is not None:
        return ops.where(
            mask, masked_softmax(ops.where(mask, x, -3e4 if x.dtype == "float16" else -1e9), None, axis), 0
        )
    if isinstance(axis, Sequence):
        return ops.exp(x - ops.logsumexp(x, axis=tuple(axis), keepdims=True))
    return ops.softmax(x, axis=axis)


class Softmax(Layer):
    """Turns scores into probabilities along `axis`. Entries that `mask` switches off get none."""

    supports_masking = True

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is not None and mask.dtype != "bool":
            mask = mask > 0.5
        return masked_softmax(inputs, mask, self.axis)
