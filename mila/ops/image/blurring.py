"""Filters, as sums of shifted images. A GPU's convolution would round the colors to TF32."""

from collections.abc import Sequence

import numpy as np

from mila import checks
from mila.graph import Tensor, TensorLike, public
from mila.ops import reductions
from mila.ops.arithmetic import maximum
from mila.ops.functions import exp
from mila.ops.image import pixels
from mila.ops.indexing import cut
from mila.ops.joining import pad, unstack
from mila.ops.operands import tensor
from mila.ops.shapes import broadcast_to
from mila.ops.structured.geometry import per_axis

__all__ = ["gaussian_blur"]

_LONGEST_KERNEL = 4097
"""Each tap is traced, so a config must not ask for millions."""


def filtered(x: Tensor, rows: Sequence[TensorLike], columns: Sequence[TensorLike]) -> Tensor:
    """Weighs the rows around each pixel, and then the columns. Beyond the edges lie zeros."""
    for axis, weights in ((x.ndim - 3, rows), (x.ndim - 2, columns)):
        margin = (len(weights) - 1) // 2, len(weights) // 2
        padded = pad(x, [margin if each == axis else (0, 0) for each in range(x.ndim)])
        terms = (cut(padded, axis, slice(i, i + x.shape[axis])) * weight for i, weight in enumerate(weights))
        x = sum(terms, next(terms))
    return x


def gaussian_weights(size: int, sigma: TensorLike) -> list[Tensor]:
    """So many that sum to 1, each of the shape of `sigma`. A `sigma` of 0 leaves only the middle."""
    sigma = pixels.wide(sigma)
    squares = (np.arange(size) - (size - 1) / 2) ** 2
    heights = exp(tensor(squares.min() - squares, sigma.dtype) / maximum(2 * sigma * sigma, 1e-12)[..., None])
    return unstack(heights / reductions.sum(heights, axis=-1, keepdims=True), axis=-1)


@public
def gaussian_blur(
    images: TensorLike,
    kernel_size: int | Sequence[int] = (3, 3),
    sigma: TensorLike = (1.0, 1.0),
    data_format: str | None = None,
) -> Tensor:
    """Blurs, and keeps the shape and dtype. Both settings are (height, width). Beyond the edges lie zeros."""
    x = pixels.checked("gaussian_blur", images, data_format)
    height, width = kernel_sides("gaussian_blur", kernel_size)
    down, across = unstack(broadcast_to(sigma, (2,)))
    return pixels.stored(
        filtered(pixels.wide(x), gaussian_weights(height, down), gaussian_weights(width, across)), x.dtype
    )


def kernel_sides(owner: object, kernel_size: int | Sequence[int]) -> tuple[int, ...]:
    sides = per_axis(owner, "kernel_size", kernel_size, 2)
    return tuple(checks.integer(owner, "kernel_size", side, most=_LONGEST_KERNEL) for side in sides)
