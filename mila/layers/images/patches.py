"""A random rectangle in each image of a batch, to erase or to paste."""

from __future__ import annotations

from typing import NamedTuple

from mila import ops
from mila.graph import Tensor


class Patch(NamedTuple):
    """The (x, y) of two corners in whole pixels, (B, 1, 1, 2)."""

    low: Tensor
    high: Tensor

    @classmethod
    def placed(cls, images: Tensor, sides: Tensor, place: Tensor) -> Patch:
        """Wholly within the image. `sides` are fractions of its width and height, and `place` of the room left."""
        extent = ops.array([images.shape[2], images.shape[1]], "float32")
        size = ops.round(sides * extent)
        low = ops.minimum(ops.floor(place * (extent - size + 1)), extent - size)
        return cls(low, low + size)

    def covers(self, images: Tensor) -> Tensor:
        """For each pixel: (B, H, W, 1)."""
        x, y = ops.arange(images.shape[2])[:, None], ops.arange(images.shape[1])[:, None, None]
        (left, top), (right, bottom) = ops.split(self.low, 2, axis=-1), ops.split(self.high, 2, axis=-1)
        return (left <= x) & (x < right) & (top <= y) & (y < bottom)
