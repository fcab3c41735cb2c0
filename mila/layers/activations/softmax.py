"""The softmax as a layer, and with a mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mila import ops
from mila.graph import Tensor
from mila.layers.layer import Layer
from mila.ops import masking
from mila.ops.operands import many_axes

__all__ = ["Softmax"]


def as_booleans(mask: Tensor | None) -> Tensor | None:
    return mask if mask is None or mask.dtype == "bool" else mask > 0.5


def masked_softmax(x: Tensor, mask: Tensor | None, axis: int | Sequence[int] = -1) -> Tensor:
    """A softmax over one or several axes that gives zero wherever the boolean mask is off."""
    if mask is not None:
        lowest = -3e4 if x.dtype == "float16" else -1e9
        return ops.where(mask, masked_softmax(ops.where(mask, x, lowest), None, axis), 0)
    if isinstance(axis, Sequence):
        return ops.exp(x - ops.logsumexp(x, axis=tuple(axis), keepdims=True))
    return ops.softmax(x, axis=axis)


class Softmax(Layer):
    """Turns scores into probabilities along `axis`. Entries that `mask` switches off get none.

    The mask that padded inputs bring along marks steps, and so changes nothing in a softmax within each step.
    """

    supports_masking = True

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        first_axis = min(many_axes(self.axis, inputs.ndim), default=inputs.ndim)
        if inputs.padding and first_axis < len(inputs.padding.shape):
            mask = masking.wanted(self._owner, inputs, mask)
        if mask is not None and mask is inputs._keras_mask and mask.ndim < inputs.ndim:
            if first_axis >= mask.ndim:
                return masked_softmax(inputs, None, self.axis)
            mask = ops.expand_dims(mask, range(mask.ndim, inputs.ndim))
        if mask is not None and np.broadcast_shapes(mask.shape, inputs.shape) != inputs.shape:
            raise ValueError(f"{self._owner} got a mask of shape {mask.shape}, larger than its input {inputs.shape}.")
        return masked_softmax(inputs, as_booleans(mask), self.axis)
