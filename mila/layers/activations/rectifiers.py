"""ReLU and its kin, as layers."""

from collections.abc import Sequence
from typing import Any

from mila import activations, checks, ops
from mila.graph import Tensor
from mila.layers.layer import ConstraintLike, InitializerLike, Layer, RegularizerLike, Shape
from mila.ops.operands import many_axes

__all__ = ["ELU", "LeakyReLU", "PReLU", "ReLU"]


class ReLU(Layer):
    """max(x, 0), perhaps capped at `max_value`, and with `negative_slope` below `threshold`."""

    supports_masking = True

    def __init__(
        self, max_value: float | None = None, negative_slope: float = 0.0, threshold: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.max_value = None if max_value is None else checks.number(self, "max_value", max_value, "[0, inf]")
        self.negative_slope = checks.number(self, "negative_slope", negative_slope)
        self.threshold = checks.number(self, "threshold", threshold)

    def call(self, inputs: Tensor) -> Tensor:
        if self.max_value is None and not self.negative_slope and not self.threshold:
            return ops.relu(inputs)
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(Layer):
    """x where it is positive, else `negative_slope * x`. The slope's old name, `alpha`, works too."""

    supports_masking = True

    def __init__(self, negative_slope: float = 0.3, **kwargs: Any) -> None:
        negative_slope = kwargs.pop("alpha", negative_slope)
        super().__init__(**kwargs)
        self.negative_slope = checks.number(self, "negative_slope", negative_slope)

    def call(self, inputs: Tensor) -> Tensor:
        return activations.leaky_relu(inputs, self.negative_slope)


class ELU(Layer):
    """x where it is positive, else `alpha * (exp(x) - 1)`."""

    supports_masking = True

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = checks.number(self, "alpha", alpha, "(-inf, inf)")

    def call(self, inputs: Tensor) -> Tensor:
        return activations.elu(inputs, self.alpha)


class PReLU(Layer):
    """A leaky ReLU that learns a slope for each position in a sample, or one for all along `shared_axes`."""

    supports_masking = True

    def __init__(
        self,
        alpha_initializer: InitializerLike = "zeros",
        alpha_regularizer: RegularizerLike = None,
        alpha_constraint: ConstraintLike = None,
        shared_axes: int | Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._configure("alpha", alpha_initializer, alpha_regularizer, alpha_constraint)
        self.shared_axes = [shared_axes] if isinstance(shared_axes, int) else shared_axes

    def build(self, input_shape: Shape) -> None:
        shared = many_axes(self.shared_axes or (), len(input_shape))
        shape = [1 if axis in shared else length for axis, length in enumerate(input_shape)]
        self.alpha = self._add_configured("alpha", shape[1:])

    def call(self, inputs: Tensor) -> Tensor:
        return ops.subtract(ops.relu(inputs), self.alpha * ops.relu(-inputs))
