"""Spectral normalization."""

from typing import Any

from mila import checks, dtypes, initializers, ops
from mila.graph import Tensor, Variable
from mila.graph.scope import scoped
from mila.layers.core.wrapper import Wrapper
from mila.layers.layer import Layer, Shape
from mila.layers.lora.adaptable import Adaptable
from mila.layers.lora.adapter import Adapter

__all__ = ["SpectralNormalization"]


class SpectralNormalization(Wrapper):
    """Before each call in training, divides the `kernel` or `embeddings` of `layer` by its largest singular value.

    That is estimated by `power_iterations` steps, which go on from where the last call's ended.
    """

    def __init__(self, layer: Layer, power_iterations: int = 1, **kwargs: Any) -> None:
        super().__init__(layer, autocast=kwargs.pop("autocast", False), **kwargs)
        self.power_iterations = checks.integer(self, "power_iterations", power_iterations)

    def build(self, input_shape: Shape = ()) -> None:
        super().build(input_shape)
        self.kernel = self._weight()
        start, dtype = initializers.TruncatedNormal(stddev=0.02), self.kernel.spec.dtype
        self.vector_u = self.add_weight((1, self.kernel.shape[-1]), start, dtype, trainable=False, name="vector_u")

    def _weight(self) -> Variable:
        layer = self.layer
        weight = getattr(layer, "kernel" if hasattr(layer, "kernel") else "embeddings", None)
        if not isinstance(weight, Variable) or (isinstance(layer, Adaptable) and Adapter(layer).integers):
            raise ValueError(
                f"{self._owner} needs a layer with a `kernel` or `embeddings` that is a weight in floats, without "
                f"LoRA, but got {layer._owner}."
            )
        return weight

    def normalized_weights(self) -> tuple[Tensor, Tensor]:
        """The next `vector_u`, and the divided kernel. A kernel of zeros changes neither."""
        dtype = dtypes.accumulator(self.kernel.spec.dtype)
        kernel, start = (ops.stop_gradient(ops.cast(weight.read(), dtype)) for weight in (self.kernel, self.vector_u))
        matrix, u = ops.reshape(kernel, (-1, kernel.shape[-1])), start
        for _ in range(self.power_iterations):
            product = _unit(u @ ops.transpose(matrix)) @ matrix
            u = _unit(product)
        largest = ops.sum(product * u)
        return ops.where(largest > 0, u, start), kernel / ops.where(largest > 0, largest, 1)

    def call(self, inputs: Tensor, training: bool = False) -> Any:
        if training:
            self._weight()  # The layer may have got an adapter or codes since.
            with scoped(trains=True):
                for weight, value in zip((self.vector_u, self.kernel), self.normalized_weights(), strict=True):
                    weight.assign(value)
        return self.layer(inputs)


def _unit(vector: Tensor) -> Tensor:
    length = ops.sqrt(ops.sum(ops.square(vector)))
    return vector / ops.where(length > 0, length, 1)
