"""The ways in which a layer can move pixels. Images, masks and boxes all follow from one map."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from mila import ops
from mila.graph import Tensor
from mila.layers.images.boxes import Boxes
from mila.ops import resampling
from mila.ops.image import projective, warping


class Reading(NamedTuple):
    """How to find a color between the pixels, and beyond the edges."""

    interpolation: str = "bilinear"
    fill_mode: str = "constant"
    fill_value: float = 0.0

    def of_ids(self) -> "Reading":
        """Nothing is blended, and the color that fills an image is no class."""
        return Reading("nearest", self.fill_mode, 0)


class Map(ABC):
    needs_equal_sizes = True
    """Whether masks must have as many pixels as their images."""

    @abstractmethod
    def pixels(self, x: Tensor, reading: Reading) -> Tensor:
        """Moves images or masks, (B, H, W, C)."""

    @abstractmethod
    def boxes(self, boxes: Boxes, height: int, width: int) -> Boxes:
        """Moves the boxes of images of this size."""


@dataclass
class Mirror(Map):
    flips: dict[int, Tensor]
    """For an axis, whether each image is mirrored along it: (B, 1, 1, 1)."""
    needs_equal_sizes = False

    def pixels(self, x: Tensor, reading: Reading) -> Tensor:
        for axis, flips in self.flips.items():
            x = ops.where(flips, ops.flip(x, axis), x)
        return x

    def boxes(self, boxes: Boxes, height: int, width: int) -> Boxes:
        low, high, labels = boxes
        extent = ops.array([width, height], "float32")
        for axis, flips in self.flips.items():
            chosen = flips[..., 0] & ops.array([axis == 2, axis == 1])
            low, high = ops.where(chosen, extent - high, low), ops.where(chosen, extent - low, high)
        return Boxes(low, high, labels)


@dataclass
class Crop(Map):
    top: int | Tensor
    left: int | Tensor
    height: int
    width: int

    def pixels(self, x: Tensor, reading: Reading) -> Tensor:
        if isinstance(self.top, int) and isinstance(self.left, int):
            return x[:, self.top : self.top + self.height, self.left : self.left + self.width]
        return ops.slice(x, (0, self.top, self.left, 0), (x.shape[0], self.height, self.width, x.shape[3]))

    def boxes(self, boxes: Boxes, height: int, width: int) -> Boxes:
        origin = ops.array([self.left, self.top], "float32")
        return Boxes(boxes.low - origin, boxes.high - origin, boxes.labels)


@dataclass
class Resize(Map):
    size: tuple[int, int]
    crops: bool = False
    pads: bool = False
    antialias: bool = False
    needs_equal_sizes = False

    def pixels(self, x: Tensor, reading: Reading) -> Tensor:
        interpolation, fill_mode, fill = reading
        return ops.image.resize(x, self.size, interpolation, self.antialias, self.crops, self.pads, fill_mode, fill)

    def boxes(self, boxes: Boxes, height: int, width: int) -> Boxes:
        top, bottom, left, right = 0, height, 0, width
        if self.crops:
            rows, columns = resampling.crop_to_ratio((height, width), self.size)
            top, bottom, left, right = rows.start, rows.stop, columns.start, columns.stop
        if self.pads:
            (above, below), (before, after) = resampling.pad_to_ratio((height, width), self.size)
            top, bottom, left, right = -above, height + below, -before, width + after
        origin = ops.array([left, top], "float32")
        scale = ops.array([self.size[1] / (right - left), self.size[0] / (bottom - top)], "float32")
        return Boxes((boxes.low - origin) * scale, (boxes.high - origin) * scale, boxes.labels)


@dataclass
class Projection(Map):
    transform: Tensor
    """Where each pixel is read from, (B, 8), as `ops.image.affine_transform` takes it."""

    def pixels(self, x: Tensor, reading: Reading) -> Tensor:
        return ops.image.affine_transform(x, self.transform, *reading)

    def boxes(self, boxes: Boxes, height: int, width: int) -> Boxes:
        """A box becomes a quadrangle. The new box lies around the part of that which is in the image."""
        extent, low, high = ops.array([width, height], "float32"), boxes.low[:, :, None], boxes.high[:, :, None]
        is_high = ops.array([[False, False], [True, False], [True, True], [False, True]])
        # A transform counts from the middle of the first pixel, and a box from its edge.
        corners = projective.unmapped(self.transform[:, None], ops.where(is_high, high, low) - 0.5) + 0.5
        ends, are_in_image = _clipped_edges(corners, extent)

        frame = ops.where(is_high, extent, 0)
        sources = projective.mapped(self.transform[:, None], frame - 0.5) + 0.5
        are_in_box = ops.all((low < sources) & (sources < high), axis=-1, keepdims=True)

        points = ops.concatenate([*ends, ops.broadcast_to(frame, corners.shape)], axis=2)
        are_vertices = ops.concatenate([are_in_image, are_in_image, are_in_box], axis=2)
        low = ops.min(ops.where(are_vertices, points, ops.max(corners, axis=2, keepdims=True)), axis=2)
        high = ops.max(ops.where(are_vertices, points, ops.min(corners, axis=2, keepdims=True)), axis=2)
        return Boxes(ops.minimum(low, high), ops.maximum(low, high), boxes.labels).only(ops.all(low < high, axis=-1))


def _clipped_edges(corners: Tensor, extent: Tensor) -> tuple[list[Tensor], Tensor]:
    """Where the edges of polygons, (..., corners, 2), enter and leave the image, and whether they do."""
    edges = ops.roll(corners, -1, axis=-2) - corners
    divisor = ops.where(edges == 0, 1e-20, edges)
    near, far = -corners / divisor, (extent - corners) / divisor
    enters = ops.max(ops.minimum(near, far), axis=-1, keepdims=True, initial=0)
    leaves = ops.min(ops.maximum(near, far), axis=-1, keepdims=True, initial=1)
    return [corners + enters * edges, corners + leaves * edges], enters < leaves


@dataclass
class Displacement(Map):
    shifts: Tensor
    """How far to the right and down each pixel is read: (B, H, W, 2)."""

    def pixels(self, x: Tensor, reading: Reading) -> Tensor:
        return warping.displaced(x, self.shifts, *reading)

    def boxes(self, boxes: Boxes, height: int, width: int) -> Boxes:
        raise ValueError(
            "Bounding boxes cannot follow an elastic distortion. Leave `RandomElasticTransform` out, or pass "
            "`segmentation_masks` and take the boxes from those."
        )
