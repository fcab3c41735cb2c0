"""Layers that are only a function of their input."""

from collections.abc import Callable
from typing import Any

from mila import activations
from mila.activations import ActivationLike
from mila.graph import Tensor
from mila.layers.layer import Layer
from mila.layers.rematerialization import as_activation
from mila.tree import Nested

__all__ = ["Activation", "Identity"]


def activated(activation: Callable[[Tensor], Tensor] | None, x: Tensor) -> Tensor:
    """Users take a softmax off by setting `layer.activation = None`."""
    return x if activation is None else as_activation(activation)(x)


class Activation(Layer):
    """Applies an activation, given as a name or a function."""

    supports_masking = True

    def __init__(self, activation: ActivationLike, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Tensor) -> Tensor:
        return activated(self.activation, inputs)


class Identity(Layer):
    """Returns its input. It holds a place, names an output, or casts to its `dtype`."""

    supports_masking = True

    def call(self, inputs: Nested[Tensor]) -> Nested[Tensor]:
        return inputs
