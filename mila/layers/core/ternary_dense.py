"""A dense layer that trains for weights of -1, 0 and 1."""

from typing import Any

from mila import activations, checks, ops
from mila.activations import ActivationLike
from mila.graph import Tensor
from mila.layers.core.activation import activated
from mila.layers.layer import ConstraintLike, InitializerLike, InputSpec, Layer, RegularizerLike, Shape
from mila.quantizers.configs import ConfigLike

__all__ = ["TernaryDense"]


class TernaryDense(Layer):
    """A `Dense` that multiplies by the signs of its kernel, and by 0 where a weight's size is at most `threshold`.

    By default that is half of the weights' mean size, which then also scales the product. The kernel stays floats, and
    gets the gradient of its signs.
    """

    supports_masking = True

    def __init__(
        self,
        units: int,
        threshold: float | None = None,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(activity_regularizer=activity_regularizer, **kwargs)
        self.units = checks.integer(self, "units", units)
        self.threshold = None if threshold is None else checks.number(self, "threshold", threshold)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)
        self.input_spec = InputSpec(min_ndim=2)

    def build(self, input_shape: Shape) -> None:
        self.kernel = self._add_configured("kernel", (input_shape[-1], self.units))
        self.bias = self._add_configured("bias", (self.units,)) if self.use_bias else None
        self.input_spec = InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def call(self, inputs: Tensor) -> Tensor:
        kernel, sizes = self.kernel.value, ops.abs(self.kernel)
        threshold = ops.mean(sizes) / 2 if self.threshold is None else self.threshold
        signs = ops.stop_gradient(ops.where(sizes > threshold, ops.sign(kernel), 0))
        zeros_with_gradient = kernel - ops.stop_gradient(kernel)
        y = ops.cast(inputs, kernel.dtype) @ (signs + zeros_with_gradient)
        y = y * ops.mean(sizes) if self.threshold is None else y
        return activated(self.activation, y if self.bias is None else y + self.bias)

    def quantize(self, mode: ConfigLike = None, *args: Any, **kwargs: Any) -> None:
        """Keras packs the signs into codes. mila does not."""
        raise NotImplementedError(f"{self._owner} stays in floats, since mila has no ternary codes. Leave it as it is.")
