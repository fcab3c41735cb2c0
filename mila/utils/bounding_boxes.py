"""Boxes as four numbers on the last axis: their formats, moves and overlaps, and their offsets from anchors."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from mila import checks, config, ops
from mila.graph import Tensor, TensorLike
from mila.layers.images.boxes import FORMATS, corners_of, numbers_of

__all__ = [
    "affine_transform",
    "clip_to_image_size",
    "compute_ciou",
    "compute_iou",
    "convert_format",
    "crop",
    "decode_deltas_to_boxes",
    "encode_box_to_deltas",
    "pad",
]

_CENTERED = ("center_xywh", "center_yxhw")


def _pair(x: TensorLike, y: TensorLike) -> Tensor:
    """The two, broadcast together, along a new last axis."""
    first, second = ops.cast(x, "float32"), ops.cast(y, "float32")
    return ops.where([True, False], first[..., None], second[..., None])


def _extent(format: str, height: TensorLike | None, width: TensorLike | None) -> TensorLike:
    checks.one_of("A box", "format", format, FORMATS)
    if not format.startswith("rel"):
        return 1
    if height is None or width is None:
        raise ValueError(f"Boxes in {format!r} are fractions of an image, so pass its height and width.")
    return _pair(width, height)


def _corners(
    boxes: TensorLike,
    format: str,
    height: TensorLike | None = None,
    width: TensorLike | None = None,
    dtype: str = "float32",
) -> tuple[Tensor, Tensor]:
    numbers = ops.cast(boxes, "float64" if dtype == "float64" else "float32")
    if numbers.shape[-1:] != (4,):
        raise ValueError(f"A box has four numbers, on the last axis, but got shape {numbers.shape}.")
    return corners_of(numbers, format, _extent(format, height, width))


def _sides(image_shape: Sequence[int] | None) -> tuple[int | None, int | None]:
    return (None, None) if image_shape is None else (image_shape[0], image_shape[1])


def convert_format(
    boxes: Any,
    source: str,
    target: str,
    height: TensorLike | None = None,
    width: TensorLike | None = None,
    dtype: str = "float32",
) -> Any:
    """Boxes, or a copy of a dict with "boxes", in another format. A `rel_` one needs the image's size."""
    if isinstance(boxes, Mapping):
        return {**boxes, "boxes": convert_format(boxes["boxes"], source, target, height, width, dtype)}
    source, target = source.lower(), target.lower()
    low, high = _corners(boxes, source, height, width, dtype)
    return ops.cast(boxes if source == target else numbers_of(low, high, target, _extent(target, height, width)), dtype)


def clip_to_image_size(
    bounding_boxes: Mapping[str, Any],
    height: TensorLike | None = None,
    width: TensorLike | None = None,
    bounding_box_format: str = "xyxy",
) -> dict[str, Any]:
    """A copy of the dict with its "boxes" cut to the image. The "labels" of those that have no area left are -1."""
    format = bounding_box_format
    if format.startswith("rel"):
        height = width = 1
    if height is None or width is None:
        raise ValueError(f"clip_to_image_size needs the `height` and `width` for boxes in {format!r}.")
    corners = _corners(bounding_boxes["boxes"], format, height, width)
    low, high = (ops.clip(corner, 0, _pair(width, height)) for corner in corners)
    clipped = {**bounding_boxes, "boxes": numbers_of(low, high, format, 1)}
    if clipped.get("labels") is not None:
        clipped["labels"] = ops.where(ops.all(low < high, axis=-1), clipped["labels"], -1)
    return clipped


def crop(
    boxes: TensorLike,
    top: TensorLike,
    left: TensorLike,
    height: TensorLike,
    width: TensorLike,
    bounding_box_format: str = "xyxy",
) -> Tensor:
    """What is left of boxes in that part of their image, counted from its corner."""
    corners = _corners(boxes, bounding_box_format)
    low, high = (ops.clip(corner - _pair(left, top), 0, _pair(width, height)) for corner in corners)
    return numbers_of(low, high, bounding_box_format, 1)


def pad(
    boxes: TensorLike,
    top: TensorLike,
    left: TensorLike,
    height: TensorLike | None = None,
    width: TensorLike | None = None,
    bounding_box_format: str = "xyxy",
) -> Tensor:
    """Where boxes lie once their image has these margins. Its `height` and `width` do not matter."""
    low, high = (corner + _pair(left, top) for corner in _corners(boxes, bounding_box_format))
    return numbers_of(low, high, bounding_box_format, 1)


def affine_transform(
    boxes: TensorLike,
    angle: TensorLike,
    translate_x: TensorLike,
    translate_y: TensorLike,
    scale: TensorLike,
    shear_x: TensorLike,
    shear_y: TensorLike,
    height: int,
    width: int,
    center_x: TensorLike | None = None,
    center_y: TensorLike | None = None,
    bounding_box_format: str = "xyxy",
) -> Tensor:
    """Around boxes, (B, N, 4), that are moved, and then slanted, turned and scaled about a center.

    Each setting has a number for each image. Angles are in degrees, and places are fractions of the image.
    """
    low, high = _corners(boxes, bounding_box_format, height, width)
    last = _pair(width - 1, height - 1)
    center = (last * _pair(0.5 if center_x is None else center_x, 0.5 if center_y is None else center_y))[..., None, :]
    turn, slant_x, slant_y = (ops.cast(degrees, "float32") * (math.pi / 180) for degrees in (angle, shear_x, shear_y))
    cos, sin = ops.cos(turn - slant_y) / ops.cos(slant_y), ops.sin(turn - slant_y) / ops.cos(slant_y)
    x_row = _pair(ops.cos(turn) + sin * ops.tan(slant_x), ops.sin(turn) + cos * ops.tan(slant_x))
    matrix = ops.stack([x_row, _pair(-sin, cos)], axis=-2) * ops.cast(scale, "float32")[..., None, None]
    matrix = matrix[..., None, :, :]
    middle = (low + high) / 2 + (last * _pair(translate_x, translate_y))[..., None, :] - center
    middle = center + ops.sum(matrix * middle[..., None, :], axis=-1)
    reach = ops.sum(abs(matrix * (high - low)[..., None, :]), axis=-1) / 2
    return numbers_of(middle - reach, middle + reach, bounding_box_format, _pair(width, height))


def _iou(low1: Tensor, high1: Tensor, low2: Tensor, high2: Tensor) -> Tensor:
    def area(sides: Tensor) -> Tensor:
        return sides[..., 0] * sides[..., 1]

    shared = area(ops.maximum(ops.minimum(high1, high2) - ops.maximum(low1, low2), 0))
    return shared / (area(high1 - low1) + area(high2 - low2) - shared + config.epsilon())


def compute_iou(
    boxes1: TensorLike,
    boxes2: TensorLike,
    bounding_box_format: str,
    use_masking: bool = False,
    mask_val: float = -1,
    image_shape: Sequence[int] | None = None,
) -> Tensor:
    """The intersection over union of each of (..., N, 4) with each of (..., M, 4): (..., N, M).

    With `use_masking` it is `mask_val` for padding, whose corners are all negative.
    """
    low1, high1 = (corner[..., None, :] for corner in _corners(boxes1, bounding_box_format, *_sides(image_shape)))
    low2, high2 = (corner[..., None, :, :] for corner in _corners(boxes2, bounding_box_format, *_sides(image_shape)))
    iou = _iou(low1, high1, low2, high2)
    if not use_masking:
        return iou
    first, second = (ops.all((low < 0) & (high < 0), axis=-1) for low, high in ((low1, high1), (low2, high2)))
    return ops.where(first | second, mask_val, iou)


def compute_ciou(
    boxes1: TensorLike, boxes2: TensorLike, bounding_box_format: str, image_shape: Sequence[int] | None = None
) -> Tensor:
    """For pairs of boxes, the IoU less penalties for distant centers and unlike shapes (Zheng et al., 2020)."""
    (low1, high1), (low2, high2) = (_corners(x, bounding_box_format, *_sides(image_shape)) for x in (boxes1, boxes2))
    iou, epsilon = _iou(low1, high1, low2, high2), config.epsilon()
    diagonal = ops.sum((ops.maximum(high1, high2) - ops.minimum(low1, low2)) ** 2, axis=-1)
    distance = ops.sum(((low1 + high1) / 2 - (low2 + high2) / 2) ** 2, axis=-1)
    first, second = (ops.arctan(sides[..., 0] / (sides[..., 1] + epsilon)) for sides in (high1 - low1, high2 - low2))
    unlike = (2 / math.pi * (first - second)) ** 2
    return iou - distance / (diagonal + epsilon) - unlike**2 / (1 - iou + unlike + epsilon)


def encode_box_to_deltas(
    anchors: TensorLike,
    boxes: TensorLike,
    anchor_format: str,
    box_format: str,
    encoding_format: str = "center_yxhw",
    variance: TensorLike | None = None,
    image_shape: Sequence[int] | None = None,
) -> Tensor:
    """The shift of each box's center in sides of its anchor, and the logarithm of its growth, over `variance`."""
    checks.one_of("encode_box_to_deltas", "encoding_format", encoding_format, _CENTERED)
    anchor = convert_format(anchors, anchor_format, encoding_format, *_sides(image_shape))
    box = convert_format(boxes, box_format, encoding_format, *_sides(image_shape))
    unit, sides = (ops.maximum(each[..., 2:], config.epsilon()) for each in (anchor, box))
    deltas = ops.concatenate([(box[..., :2] - anchor[..., :2]) / unit, ops.log(sides / unit)], axis=-1)
    return deltas if variance is None else deltas / ops.cast(variance, "float32")


def decode_deltas_to_boxes(
    anchors: Any,
    boxes_delta: Any,
    anchor_format: str,
    box_format: str,
    encoded_format: str = "center_yxhw",
    variance: TensorLike | None = None,
    image_shape: Sequence[int] | None = None,
) -> Any:
    """The inverse of `encode_box_to_deltas`. Anchors and deltas may be dicts, with an entry for each level."""
    checks.one_of("decode_deltas_to_boxes", "encoded_format", encoded_format, _CENTERED)
    if isinstance(anchors, Mapping):
        settings = anchor_format, box_format, encoded_format, variance, image_shape
        return {level: decode_deltas_to_boxes(anchors[level], boxes_delta[level], *settings) for level in anchors}
    anchor = convert_format(anchors, anchor_format, encoded_format, *_sides(image_shape))
    deltas = ops.cast(boxes_delta, "float32") * ops.cast(1 if variance is None else variance, "float32")
    center, unit = anchor[..., :2], anchor[..., 2:]
    box = ops.concatenate([center + deltas[..., :2] * unit, ops.exp(deltas[..., 2:]) * unit], axis=-1)
    return convert_format(box, encoded_format, box_format, *_sides(image_shape))
