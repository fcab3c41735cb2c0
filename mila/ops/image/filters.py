"""Filters, as sums of shifted images. A GPU's convolution would round the colors to TF32."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from mila import checks
from mila.graph import Tensor, TensorLike, public
from mila.ops import reductions
from mila.ops.arithmetic import maximum
from mila.ops.functions import exp
from mila.ops.image import pixels
from mila.ops.indexing import cut
from mila.ops.joining import pad, stack, unstack
from mila.ops.operands import tensor
from mila.ops.shapes import broadcast_to
from mila.ops.structured.geometry import per_axis

__all__ = ["gaussian_blur", "sobel_edges", "ssim"]

_LONGEST_KERNEL = 4097
"""Each tap is traced, so a config must not ask for millions."""


def filtered(x: Tensor, rows: Sequence[TensorLike], columns: Sequence[TensorLike]) -> Tensor:
    """Weighs the rows around each pixel, and then the columns. Beyond the edges lie zeros."""
    for axis, weights in ((x.ndim - 3, rows), (x.ndim - 2, columns)):
        margin = (len(weights) - 1) // 2, len(weights) // 2
        x = _slid(pad(x, [margin if each == axis else (0, 0) for each in range(x.ndim)]), axis, weights)
    return x


def _slid(x: Tensor, axis: int, weights: Sequence[TensorLike]) -> Tensor:
    """The weighted sum of each window that lies wholly within the axis."""
    count = x.shape[axis] - len(weights) + 1
    return reduce(operator.add, (cut(x, axis, slice(i, i + count)) * weight for i, weight in enumerate(weights)))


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
    if tensor(sigma).shape not in ((), (1,), (2,)):
        raise checks.refusal("gaussian_blur", "sigma", "one number or a tuple of 2", sigma)
    down, across = unstack(broadcast_to(sigma, (2,)))
    blurred = filtered(pixels.wide(x), gaussian_weights(height, down), gaussian_weights(width, across))
    return pixels.laid_out(pixels.stored(blurred, x.dtype), data_format)


def kernel_sides(owner: object, kernel_size: int | Sequence[int]) -> tuple[int, ...]:
    sides = per_axis(owner, "kernel_size", kernel_size, 2)
    return tuple(checks.integer(owner, "kernel_size", side, most=_LONGEST_KERNEL) for side in sides)


@public
def sobel_edges(images: TensorLike, data_format: str | None = None) -> Tensor:
    """Each channel's slopes downwards and to the right, on a new last axis, as floats. Beyond the edges lie zeros."""
    x = pixels.checked("sobel_edges", images, data_format)
    slope, mean = (-1, 0, 1), (1, 2, 1)
    edges = [filtered(pixels.wide(x), slope, mean), filtered(pixels.wide(x), mean, slope)]
    return tensor(stack([pixels.laid_out(each, data_format) for each in edges], axis=-1), pixels.float_dtype(x))


@public
def ssim(
    image1: TensorLike,
    image2: TensorLike,
    max_val: float = 1.0,
    filter_size: int = 11,
    filter_sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    data_format: str | None = None,
) -> Tensor:
    """The structural similarity of each pair of images, as a float that is 1 for equal ones (Wang et al., 2004).

    `max_val` is the distance from the darkest value to the brightest.
    """
    first, second = (pixels.checked("ssim", images, data_format) for images in (image1, image2))
    size = checks.integer("ssim", "filter_size", filter_size, most=_LONGEST_KERNEL)
    if first.shape[-3:] != second.shape[-3:] or first.shape[-3] < size or first.shape[-2] < size:
        raise ValueError(
            f"ssim needs images of one shape, with at least filter_size={size} pixels each way, but got "
            f"{tensor(image1).shape} and {tensor(image2).shape}."
        )
    x, y, weights = pixels.wide(first), pixels.wide(second), gaussian_weights(size, filter_sigma)

    def local_mean(z: Tensor) -> Tensor:
        return _slid(_slid(z, z.ndim - 3, weights), z.ndim - 2, weights)

    # Each factor is written as 1 less a share of the difference, so that nothing cancels where the images are alike.
    mean_x, mean_y = local_mean(x), local_mean(y)
    squares, offset = mean_x**2 + mean_y**2, (mean_x - mean_y) ** 2
    luminance = 1 - offset / (squares + (k1 * max_val) ** 2)
    structure = 1 - (local_mean((x - y) ** 2) - offset) / (local_mean(x * x + y * y) - squares + (k2 * max_val) ** 2)
    return tensor(reductions.mean(luminance * structure, axis=(-3, -2, -1)), pixels.float_dtype(first))
