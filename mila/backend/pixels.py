"""Resizing one decoded image, on the thread that has decoded it."""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from mila.backend.core import Buffer, Spec
from mila.backend.cpu.codegen.kernel import kernel
from mila.backend.cpu.codegen.pointers import Floats, Pointer, copy_elements
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.policy import private_context

_CHANNELS = 4


class Taps(NamedTuple):
    """For each pixel of a resized axis, which pixels it sums and their weights: both (length, taps)."""

    indices: Buffer
    weights: Buffer
    taps: int
    length: int

    @staticmethod
    def of(indices: NDArray[Any], weights: NDArray[Any]) -> "Taps":
        adopt = private_context().adopt
        return Taps(adopt(indices.T.astype("int32")), adopt(weights.T.astype("float32")), *indices.shape)


def resampled(image: NDArray[np.uint8], down: Taps, across: Taps) -> NDArray[np.float32]:
    """image: (H, W, C), with at most four channels. It holds no GIL while it computes."""
    context, (_, width, channels) = cast(CpuContext, private_context()), image.shape
    out = context.allocate(Spec((down.length, across.length, channels), "float32"))
    lines = context.allocate(Spec(((width + across.length) * channels + 2 * _CHANNELS,), "float32"))
    arguments = out, lines, context.adopt(image), width * channels, channels, down, across
    context.for_ranges(down.length, _resample, *arguments, nanoseconds=0)
    return context.as_array(out)


@kernel
def _resample(
    out: Floats, lines: Floats, image: Pointer, width: int, channels: int, down: Any, across: Any, first: int, last: int
) -> None:
    """A row is summed down into one line, and across into another. A pixel of fewer channels overlaps the next."""
    summed, resized, length = lines, lines + width + _CHANNELS, across.length * channels
    for row in range(first, last):
        for i in range(width + _CHANNELS):
            summed[i] = 0
        for tap in range(row * down.taps, (row + 1) * down.taps):
            source, weight = image + down.indices[tap] * width, down.weights[tap]
            for i in range(width):
                summed[i] += weight * np.float32(source[i])
        for column in range(across.length):
            a = b = c = d = np.float32(0)
            for tap in range(column * across.taps, (column + 1) * across.taps):
                pixel, weight = summed + across.indices[tap] * channels, across.weights[tap]
                a, b, c, d = a + weight * pixel[0], b + weight * pixel[1], c + weight * pixel[2], d + weight * pixel[3]
            pixel = resized + column * channels
            pixel[0], pixel[1], pixel[2], pixel[3] = a, b, c, d
        copy_elements(out + row * length, resized, length)
