"""Bounding boxes: their formats, and what is left of them in a part of an image."""

from __future__ import annotations

from typing import NamedTuple

from mila import ops
from mila.graph import Tensor, TensorLike

FORMATS = (
    *("xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw"),
    *("rel_xyxy", "rel_yxyx", "rel_xywh", "rel_center_xywh"),
)
_Y_FIRST = ("yxyx", "center_yxhw", "rel_yxyx")
_THINNEST = 1e-3
"""In pixels. A box with a shorter side has no area: rounding in a map can turn a side of 0 into this much."""


def corners_of(numbers: Tensor, format: str, extent: TensorLike) -> tuple[Tensor, Tensor]:
    """The (x, y) of the top left and the bottom right of boxes, (..., 4). `extent` is the images' (width, height)."""
    first, second = numbers[..., :2], numbers[..., 2:]
    if format in _Y_FIRST:
        first, second = ops.flip(first, -1), ops.flip(second, -1)
    if format.startswith("rel"):
        first, second = first * extent, second * extent
    low = first - second / 2 if "center" in format else first
    return low, low + second if "w" in format else second


def numbers_of(low: Tensor, high: Tensor, format: str, extent: TensorLike) -> Tensor:
    """The inverse of `corners_of`."""
    first = (low + high) / 2 if "center" in format else low
    second = high - low if "w" in format else high
    if format.startswith("rel"):
        first, second = first / extent, second / extent
    if format in _Y_FIRST:
        first, second = ops.flip(first, -1), ops.flip(second, -1)
    return ops.concatenate([first, second], axis=-1)


class Boxes(NamedTuple):
    """The (x, y) of the top left and bottom right corners, (B, N, 2). Pixel `i` reaches from `i` to `i + 1`."""

    low: Tensor
    high: Tensor
    labels: Tensor
    """(B, N, ...). A place without a box has -1."""

    @classmethod
    def parse(cls, numbers: Tensor, labels: Tensor, format: str, extent: Tensor) -> Boxes:
        """`extent` is the images' (width, height). Boxes are cut to that."""
        return cls(*corners_of(numbers, format, extent), labels).within(0, extent)

    @property
    def have_area(self) -> Tensor:
        return ops.all(self.high - self.low > _THINNEST, axis=-1)

    def only(self, kept: Tensor) -> Boxes:
        """Marks all others. `kept` is (B, N) or (B, 1)."""
        kept = ops.reshape(kept, (*kept.shape, *[1] * (self.labels.ndim - 2)))
        return self._replace(labels=ops.where(kept, self.labels, -1))

    def within(self, low: TensorLike, high: TensorLike) -> Boxes:
        """Cut to a rectangle. Those that lie outside of it are marked."""
        cut = Boxes(ops.clip(self.low, low, high), ops.clip(self.high, low, high), self.labels)
        return cut.only(cut.have_area)

    def outside(self, low: Tensor, high: Tensor) -> Boxes:
        """Around what a rectangle leaves visible. A side moves in only if the rectangle hides all of it."""
        hides_low, hides_high = (low <= self.low) & (self.low < high), (low < self.high) & (self.high <= high)
        spans = ops.flip(hides_low & hides_high, -1)
        start = ops.where(spans & hides_low, ops.minimum(high, self.high), self.low)
        cut = Boxes(start, ops.where(spans & hides_high, ops.maximum(low, start), self.high), self.labels)
        return cut.only(cut.have_area)
