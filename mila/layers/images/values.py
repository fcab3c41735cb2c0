"""Pixels' values on other scales than their `value_range`."""

from mila import ops
from mila.graph import Tensor
from mila.layers.images.image_layer import Range

_SLACK = 1e-3
"""Of a level. A value such as 7 / 255 is stored a little too low, and must not fall into the level below."""


def rescaled(x: Tensor, source: Range, target: Range) -> Tensor:
    if tuple(source) == tuple(target):
        return x
    return (x - source[0]) * ((target[1] - target[0]) / (source[1] - source[0])) + target[0]


def levels(images: Tensor, value_range: Range, count: int) -> Tensor:
    """Integers from 0 for the darkest to `count - 1` for the brightest, rounded down."""
    return ops.cast(ops.clip(rescaled(images, value_range, (0, count - 1)) + _SLACK, 0, count - 1), "int32")
