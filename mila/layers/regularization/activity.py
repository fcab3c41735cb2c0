"""A penalty on a layer's outputs, as a layer of its own."""

from typing import Any

from mila import regularizers
from mila.graph import Tensor
from mila.layers.layer import Layer

__all__ = ["ActivityRegularization"]


class ActivityRegularization(Layer):
    """Passes its input on, and adds its L1 and L2 norms to the loss."""

    supports_masking = True
    _unstored_arguments = ("activity_regularizer",)
    _fixed_settings = ("l1", "l2")

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **kwargs: Any) -> None:
        super().__init__(activity_regularizer=regularizers.L1L2(l1, l2), **kwargs)
        self.l1, self.l2 = l1, l2

    def call(self, inputs: Tensor) -> Tensor:
        return inputs
