"""Marking the time steps that are padding."""

from typing import Any

import numpy as np

from mila import ops
from mila.graph import Tensor
from mila.layers.layer import Layer

__all__ = ["Masking"]


class Masking(Layer):
    """Zeroes the time steps whose features all equal `mask_value`, and has later layers skip them."""

    def __init__(self, mask_value: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mask_value = mask_value

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if np.isnan(self.mask_value).all():
            is_data = ops.logical_not(ops.isnan(inputs))
        else:
            is_data = ops.not_equal(inputs, self.mask_value)
        return ops.any(is_data, axis=-1)

    def call(self, inputs: Tensor) -> Tensor:
        mask = self.compute_mask(inputs)
        outputs = ops.where(ops.expand_dims(mask, -1), inputs, 0)
        outputs._keras_mask = mask
        return outputs
