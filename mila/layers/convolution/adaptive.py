"""Pooling to one size, whatever that of the input."""

from typing import Any

from mila import ops
from mila.graph import Tensor
from mila.layers.spatial import Spatial
from mila.ops.structured.geometry import IntOrInts, per_axis

__all__ = [
    "AdaptiveAveragePooling1D",
    "AdaptiveAveragePooling2D",
    "AdaptiveAveragePooling3D",
    "AdaptiveMaxPooling1D",
    "AdaptiveMaxPooling2D",
    "AdaptiveMaxPooling3D",
]


class AdaptivePooling(Spatial):
    def __init__(self, output_size: IntOrInts, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.output_size = per_axis(self, "output_size", output_size, self.rank)


class AdaptiveAveragePooling(AdaptivePooling):
    def _call_last(self, x: Tensor) -> Tensor:
        return ops.adaptive_average_pool(x, self.output_size, "channels_last")


class AdaptiveMaxPooling(AdaptivePooling):
    def _call_last(self, x: Tensor) -> Tensor:
        return ops.adaptive_max_pool(x, self.output_size, "channels_last")


class AdaptiveAveragePooling1D(AdaptiveAveragePooling):
    """Brings sequences of any length to `output_size` steps, by the mean of each window."""

    rank = 1


class AdaptiveAveragePooling2D(AdaptiveAveragePooling):
    """Brings images of any size to `output_size`, (height, width), by the mean of each window."""

    rank = 2


class AdaptiveAveragePooling3D(AdaptiveAveragePooling):
    """Brings volumes of any size to `output_size`, (depth, height, width), by the mean of each window."""

    rank = 3


class AdaptiveMaxPooling1D(AdaptiveMaxPooling):
    """Brings sequences of any length to `output_size` steps, by the largest value of each window."""

    rank = 1


class AdaptiveMaxPooling2D(AdaptiveMaxPooling):
    """Brings images of any size to `output_size`, (height, width), by the largest value of each window."""

    rank = 2


class AdaptiveMaxPooling3D(AdaptiveMaxPooling):
    """Brings volumes of any size to `output_size`, (depth, height, width), by the largest value of each window."""

    rank = 3
