"""Layers that are only a function of their input."""

from collections.abc import Callable
from typing import Any

from mila import activations
from mila.graph.tensor import Tensor
from mila.layers.layer import Layer


def activated(activation: Callable[[Tensor], Tensor] | None, x: Tensor) -> Tensor:
    """Users take a softmax off by setting `layer.activation = None`."""
    return x if activation is None else activation(x)


class Activation(Layer):
    """Applies an activation, given as a name or a function."""

    supports_masking = True

    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Tensor) -> Any:
        return self.activation(inputs)


class Identity(Layer):
    """Returns its input. It holds a place, names an output, or casts to its `dtype`."""

    supports_masking = True

    def call(self, inputs: Any) -> Any:
        return inputs
