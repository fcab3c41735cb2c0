"""Layer normalization."""

import math
from collections.abc import Sequence
from typing import Any

from mila import checks, dtypes, ops
from mila.graph import Tensor, as_dtype, as_shape
from mila.layers.bindings import bound
from mila.layers.layer import ConstraintLike, InitializerLike, InputSpec, Layer, RegularizerLike, Shape
from mila.ops import fused
from mila.ops.operands import widened

__all__ = ["LayerNormalization"]


class LayerNormalization(Layer):
    """Brings each sample to mean 0 and variance 1 over `axis`, then scales by `gamma` and shifts by `beta`.

    `rms_scaling` only divides by the standard deviation and scales by `gamma`. `RMSNormalization` is another formula.
    """

    supports_masking = True
    _layer_norm = bound(fused.layer_norm, "gamma", "beta")

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: InitializerLike = "zeros",
        gamma_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        gamma_regularizer: RegularizerLike = None,
        beta_constraint: ConstraintLike = None,
        gamma_constraint: ConstraintLike = None,
        *,
        rms_scaling: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis = list(axis) if isinstance(axis, Sequence) else axis
        self.epsilon = checks.number(self, "epsilon", epsilon)
        self.center = center
        self.scale = scale
        self.rms_scaling = rms_scaling
        self._configure("beta", beta_initializer, beta_regularizer, beta_constraint)
        self._configure("gamma", gamma_initializer, gamma_regularizer, gamma_constraint)

    def _axes(self, shape: Shape) -> list[int]:
        """In ascending order, counted from the end."""
        given = self.axis if isinstance(self.axis, list) else [self.axis]
        axes = sorted({axis - len(shape) if axis >= 0 else axis for axis in given})
        if not given or len(axes) != len(given) or axes[0] < -len(shape) or axes[-1] >= 0:
            raise ValueError(f"{self._owner} needs distinct axes of the shape {shape}, but got axis={self.axis}.")
        return axes

    def build(self, input_shape: Shape) -> None:
        sizes = {axis: input_shape[axis] for axis in self._axes(input_shape)}
        shape = tuple(sizes.values())
        has_gamma, has_beta = self.scale or self.rms_scaling, self.center and not self.rms_scaling
        self.gamma = self._add_configured("gamma", shape, autocast=False) if has_gamma else None
        self.beta = self._add_configured("beta", shape, autocast=False) if has_beta else None
        self.input_spec = InputSpec(axes=sizes) if self.weights else None

    def call(self, inputs: Tensor) -> Tensor:
        axes = self._axes(inputs.shape)
        last = list(range(-len(axes), 0))
        x = as_dtype(inputs, inputs.dtype if dtypes.is_float(inputs.dtype) else self.compute_dtype)
        x = x if axes == last else ops.moveaxis(x, axes, last)
        rows = as_shape(x, (*x.shape[: last[0]], math.prod(x.shape[last[0] :])))
        gamma, beta = (
            None if weight is None else as_shape(as_dtype(weight.value, dtypes.accumulator(x.dtype)), (weight.size,))
            for weight in (self.gamma, self.beta)
        )
        if self.rms_scaling:
            wide = widened(rows)
            y = as_dtype(wide * ops.rsqrt(ops.var(wide, -1, keepdims=True) + self.epsilon) * gamma, x.dtype)
        else:
            y = self._layer_norm.apply(rows, gamma, beta, epsilon=self.epsilon)
        y = as_shape(y, x.shape)
        return y if axes == last else ops.moveaxis(y, last, axes)
