"""The fully connected layer."""

from typing import Any, Self

from mila import activations, checks, registry
from mila.activations import ActivationLike
from mila.graph import Tensor
from mila.layers.bindings import bound
from mila.layers.core.activation import activated
from mila.layers.layer import ConstraintLike, InitializerLike, InputSpec, RegularizerLike, Shape
from mila.layers.lora.adaptable import Matrix
from mila.layers.lora.adapter import Adapter
from mila.layers.quantization.quantizable import INTEGERS, Quantizable
from mila.ops import fused
from mila.quantizers import QuantizationConfig
from mila.quantizers.forms import Scaled
from mila.quantizers.integers import Axes, Integers
from mila.registry import marks

__all__ = ["Dense"]

_AS_CONFIGURED = "dense_as_configured"
"""A stored layer predicts what it did, even if it could not be written anew."""


class Dense(Quantizable):
    """`activation(x @ kernel + bias)` on the last axis: (..., C) -> (..., units)."""

    supports_masking = True
    kernel = Matrix()
    _linear = bound(fused.linear, "kernel", "bias")
    _scaled_linear = bound(fused.scaled_linear, *INTEGERS, "bias")

    def __init__(
        self,
        units: int,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            activity_regularizer=activity_regularizer, lora_rank=lora_rank, lora_alpha=lora_alpha, **kwargs
        )
        self.units = checks.integer(self, "units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self._configure("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._configure("bias", bias_initializer, bias_regularizer, bias_constraint)
        self.input_spec = InputSpec(min_ndim=2)
        is_stored = registry.is_reading_file() or _AS_CONFIGURED in marks.in_force()
        if self.units == 1 and self.activation is activations.softmax and not is_stored:
            raise ValueError(
                f"{self._owner} takes the softmax of one unit, which is always 1. Use a sigmoid, or a unit per class."
            )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        with marks.applying([_AS_CONFIGURED]):
            return super().from_config(config)

    def build(self, input_shape: Shape) -> None:
        self.kernel = self._add_configured("kernel", (input_shape[-1], self.units))
        self.bias = self._add_configured("bias", (self.units,)) if self.use_bias else None
        self.input_spec = InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def call(self, inputs: Tensor) -> Tensor:
        form = Adapter(self).form(linear=self._linear.apply)
        return activated(self.activation, form.product(inputs, self.bias))

    def _scaled(self, integers: Integers) -> Scaled:
        return Scaled(integers, linear=self._scaled_linear.apply)

    def _matrix_axes(self, config: QuantizationConfig) -> Axes:
        return Axes.of_kernel(Adapter(self).shape)
