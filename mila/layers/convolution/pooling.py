"""The maximum or the mean of each window, or of each whole channel."""

import math
from typing import Any, ClassVar

from mila import dtypes, ops
from mila.graph import Tensor
from mila.graph.padding import is_followed
from mila.layers.bindings import bound
from mila.layers.spatial import Spatial
from mila.ops import masking
from mila.ops.channels import from_last, to_last
from mila.ops.operands import floats
from mila.ops.structured import geometry, windows
from mila.ops.structured.geometry import IntOrInts, per_axis

__all__ = [
    "AveragePooling1D",
    "AveragePooling2D",
    "AveragePooling3D",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "GlobalAveragePooling1D",
    "GlobalAveragePooling2D",
    "GlobalAveragePooling3D",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "GlobalMaxPooling1D",
    "GlobalMaxPooling2D",
    "GlobalMaxPooling3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "MaxPooling1D",
    "MaxPooling2D",
    "MaxPooling3D",
]


class Pooling(Spatial):
    _kind: ClassVar[str]
    _pool = bound(windows.pool)

    def __init__(
        self,
        pool_size: IntOrInts = 2,
        strides: IntOrInts | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.pool_size = per_axis(self, "pool_size", pool_size, self.rank)
        self.strides = self.pool_size if strides is None else per_axis(self, "strides", strides, self.rank)
        self.padding = geometry.padding_mode(self, padding)

    def _call_last(self, x: Tensor) -> Tensor:
        size, strides = self.pool_size, self.strides
        pairs = geometry.explicit_padding(self.padding, x.shape[1:-1], size, strides, (1,) * self.rank, pools=True)
        return self._pool(floats(x), kind=self._kind, size=size, strides=strides, padding=pairs, relu=False)


class MaxPooling(Pooling):
    _kind = "max"


class AveragePooling(Pooling):
    _kind = "average"


class GlobalPooling(Spatial):
    def __init__(self, data_format: str | None = None, keepdims: bool = False, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.keepdims = keepdims


class GlobalMaxPooling(GlobalPooling):
    def _call_last(self, x: Tensor) -> Tensor:
        return ops.max(x, tuple(range(1, self.rank + 1)), keepdims=self.keepdims)


class GlobalAveragePooling(GlobalPooling):
    def _call_last(self, x: Tensor) -> Tensor:
        return ops.mean(x, tuple(range(1, self.rank + 1)), keepdims=self.keepdims)


class _OverSteps(GlobalPooling):
    """Leaves masked steps out."""

    rank = 1

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        own = inputs._keras_mask
        is_along_axis_1 = own is not None and (mask is None or mask is own) and own.shape == inputs.shape[:2]
        if self.data_format == "channels_first" and is_along_axis_1:  # So it is the features that are pooled.
            inputs, mask = masking.unmasked(inputs), None
        return from_last(self._pool_steps(to_last(inputs, self.data_format), mask), self.data_format)

    def _pool_steps(self, x: Tensor, mask: Tensor | None) -> Tensor:
        raise NotImplementedError


class MaxPooling1D(MaxPooling):
    """Keeps the largest value in each window of (batch, steps, channels)."""

    rank = 1


class MaxPooling2D(MaxPooling):
    """Keeps the largest value in each window of (batch, height, width, channels)."""

    rank = 2


class MaxPooling3D(MaxPooling):
    """Keeps the largest value in each window of (batch, depth, height, width, channels)."""

    rank = 3


class AveragePooling1D(AveragePooling):
    """Averages each window of (batch, steps, channels). Padding does not count."""

    rank = 1


class AveragePooling2D(AveragePooling):
    """Averages each window of (batch, height, width, channels). Padding does not count."""

    rank = 2


class AveragePooling3D(AveragePooling):
    """Averages each window of (batch, depth, height, width, channels). Padding does not count."""

    rank = 3


class GlobalMaxPooling1D(_OverSteps, GlobalMaxPooling):
    """The largest of each channel over the steps that are not masked. A sequence without such a step gives zeros."""

    def _pool_steps(self, x: Tensor, mask: Tensor | None) -> Tensor:
        mask = x._keras_mask if mask is None else mask
        if mask is None or not is_followed():
            return self._call_last(masking.unmasked(x))
        largest = self._call_last(masking.blanked(ops.cast(x, self.compute_dtype), mask, -math.inf))
        return masking.blanked(largest, ops.any(mask, 1))


class GlobalMaxPooling2D(GlobalMaxPooling):
    """The largest value of each channel: (batch, height, width, channels) -> (batch, channels)."""

    rank = 2


class GlobalMaxPooling3D(GlobalMaxPooling):
    """The largest value of each channel: (batch, depth, height, width, channels) -> (batch, channels)."""

    rank = 3


class GlobalAveragePooling1D(_OverSteps, GlobalAveragePooling):
    """The mean of each channel over the steps that are not masked. A sequence without such a step gives zeros."""

    def _pool_steps(self, x: Tensor, mask: Tensor | None) -> Tensor:
        mask = masking.wanted(self._owner, x, mask)
        if mask is None:
            return self._call_last(x)
        kept, wide = ops.cast(mask, "bool")[..., None], dtypes.accumulator(self.compute_dtype)
        total = ops.sum(ops.where(kept, ops.cast(x, wide), 0), 1, keepdims=self.keepdims)
        count = ops.sum(ops.cast(kept, wide), 1, keepdims=self.keepdims)
        return ops.cast(total / ops.maximum(count, 1), self.compute_dtype)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> None:
        return None


class GlobalAveragePooling2D(GlobalAveragePooling):
    """The mean of each channel: (batch, height, width, channels) -> (batch, channels)."""

    rank = 2


class GlobalAveragePooling3D(GlobalAveragePooling):
    """The mean of each channel: (batch, depth, height, width, channels) -> (batch, channels)."""

    rank = 3


MaxPool1D = MaxPooling1D
MaxPool2D = MaxPooling2D
MaxPool3D = MaxPooling3D
AvgPool1D = AveragePooling1D
AvgPool2D = AveragePooling2D
AvgPool3D = AveragePooling3D
GlobalMaxPool1D = GlobalMaxPooling1D
GlobalMaxPool2D = GlobalMaxPooling2D
GlobalMaxPool3D = GlobalMaxPooling3D
GlobalAvgPool1D = GlobalAveragePooling1D
GlobalAvgPool2D = GlobalAveragePooling2D
GlobalAvgPool3D = GlobalAveragePooling3D
