"""Resizing one decoded image, on the thread that has decoded it."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from mila.backend.core import Spec
from mila.backend.cpu.codegen.kernel import kernel
from mila.backend.cpu.codegen.pointers import Floats, Ints, Pointer
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.policy import private_context


class Taps:
    """For each pixel of a resized axis, which pixels it sums and their weights: two arrays of shape (taps, length)."""

    def __init__(self, indices: NDArray[Any], weights: NDArray[Any]) -> None:
        self.count, self.length = indices.shape
        self.indices, self.weights = np.ascontiguousarray(indices, "int32"), np.ascontiguousarray(weights, "float32")

    def for_channels(self, channels: int) -> "Taps":
        """The same for a row's values, in which each pixel has so many."""
        indices = self.indices[..., None] * channels + np.arange(channels)
        return Taps(indices.reshape(self.count, -1), self.weights.repeat(channels, axis=1))


def resampled(image: NDArray[np.uint8], down: Taps, across: Taps) -> NDArray[np.float32]:
    """image: (H, W × C). It holds no GIL while it computes."""
    context = cast(CpuContext, private_context())
    out = context.allocate(Spec((down.length, across.length), "float32"))
    line = context.allocate(Spec(image.shape[1:], "float32"))
    vertical, horizontal = (
        (context.adopt(x.indices), context.adopt(x.weights), x.count, x.length) for x in (down, across)
    )
    context.for_ranges(
        down.length, _resample, out, line, context.adopt(image), line.size, *vertical, *horizontal, nanoseconds=0
    )
    return context.as_array(out)


@kernel
def _resample(
    out: Floats,
    line: Floats,
    image: Pointer,
    width: int,
    rows: Ints,
    row_weights: Floats,
    row_taps: int,
    height: int,
    columns: Ints,
    column_weights: Floats,
    column_taps: int,
    length: int,
    first: int,
    last: int,
) -> None:
    """out: (height, length), image: (any, width). Each row is first summed into `line`, which stays in the cache."""
    for row in range(first, last):
        target = out + row * length
        for i in range(width):
            line[i] = 0
        for tap in range(row_taps):
            source, weight = image + rows[tap * height + row] * width, row_weights[tap * height + row]
            for i in range(width):
                line[i] += weight * np.float32(source[i])
        for i in range(length):
            target[i] = 0
        for tap in range(column_taps):
            places, weights = columns + tap * length, column_weights + tap * length
            for i in range(length):
                target[i] += weights[i] * line[places[i]]
