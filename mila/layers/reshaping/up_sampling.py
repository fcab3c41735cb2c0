"""Layers that enlarge by whole factors."""

from collections.abc import Sequence
from typing import Any

from mila import checks, ops
from mila.graph import Tensor
from mila.layers.spatial import Spatial
from mila.ops.resampling import INTERPOLATIONS
from mila.ops.structured.geometry import per_axis

__all__ = ["UpSampling1D", "UpSampling2D", "UpSampling3D"]


def _repeated(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Repeats along all spatial axes in one broadcast."""
    batch, *lengths, channels = x.shape
    pairs = list(zip(lengths, factors, strict=True))
    x = ops.reshape(x, (batch, *(n for length in lengths for n in (length, 1)), channels))
    x = ops.broadcast_to(x, (batch, *(n for pair in pairs for n in pair), channels))
    return ops.reshape(x, (batch, *(length * factor for length, factor in pairs), channels))


class UpSampling1D(Spatial):
    """Repeats each step of a sequence `size` times."""

    rank = 1

    def __init__(self, size: int = 2, **kwargs: Any) -> None:
        super().__init__("channels_last", **kwargs)
        self.size = checks.integer(self, "size", size)

    def _call_last(self, x: Tensor) -> Tensor:
        return _repeated(x, [self.size])


class UpSampling2D(Spatial):
    """Enlarges images by `size`, repeating pixels or interpolating between them."""

    rank = 2

    def __init__(
        self,
        size: int | Sequence[int] = 2,
        data_format: str | None = None,
        interpolation: str = "nearest",
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.size = per_axis(self, "size", size, 2)
        self.interpolation = checks.one_of(self, "interpolation", interpolation.lower(), INTERPOLATIONS)

    def _call_last(self, x: Tensor) -> Tensor:
        if self.interpolation == "nearest":
            return _repeated(x, self.size)
        size = x.shape[1] * self.size[0], x.shape[2] * self.size[1]
        return ops.image.resize(x, size, self.interpolation, data_format="channels_last")


class UpSampling3D(Spatial):
    """Enlarges volumes by `size`, repeating voxels."""

    rank = 3

    def __init__(self, size: int | Sequence[int] = 2, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format, **kwargs)
        self.size = per_axis(self, "size", size, 3)

    def _call_last(self, x: Tensor) -> Tensor:
        return _repeated(x, self.size)
