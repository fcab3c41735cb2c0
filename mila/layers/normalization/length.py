"""Layers that rescale vectors without centering them."""

from collections.abc import Sequence
from typing import Any

from mila import checks, dtypes, ops
from mila.graph import Tensor
from mila.layers.layer import InputSpec, Layer, Shape
from mila.layers.normalization.weights import along_axes
from mila.ops.fused.normalization import standardize
from mila.ops.operands import many_axes

__all__ = ["RMSNormalization", "UnitNormalization"]


class RMSNormalization(Layer):
    """Divides by the root mean square along `axis`, and multiplies by a learned scale."""

    supports_masking = True

    def __init__(self, axis: int | Sequence[int] = -1, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis
        self.epsilon = checks.number(self, "epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        self.axis = sorted(self.axis) if isinstance(self.axis, Sequence) else [self.axis]
        rank = len(input_shape)
        self._axes = tuple(sorted(axis - rank for axis in many_axes(self.axis, rank)))
        self.input_spec = InputSpec(axes={axis: input_shape[axis] for axis in self._axes})
        shape = tuple(input_shape[axis] for axis in self._axes)
        self.scale = self.add_weight(shape, "ones", autocast=False, name="scale")

    def call(self, x: Tensor) -> Tensor:
        x = ops.cast(x, dtypes.promote(x.dtype, self.compute_dtype))
        axes = tuple(axis + x.ndim for axis in self._axes)
        y = standardize(x, along_axes(self.scale, x, axes), None, axes, self.epsilon, centre=False)
        return ops.cast(y, self.compute_dtype)


class UnitNormalization(Layer):
    """Scales vectors along `axis` to a length of one."""

    supports_masking = True

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Tensor) -> Tensor:
        wide = ops.cast(inputs, dtypes.promote(inputs.dtype, "float32"))
        return ops.cast(ops.normalize(wide, axis=self.axis, epsilon=1e-12), self.compute_dtype)
