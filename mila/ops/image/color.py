"""Conversions between color spaces."""

from mila import dtypes
from mila.graph import Tensor, TensorLike, public
from mila.ops import arithmetic
from mila.ops.arithmetic import clip, maximum, minimum
from mila.ops.image import pixels
from mila.ops.joining import concatenate, split
from mila.ops.logic import where
from mila.ops.operands import tensor

__all__ = ["hsv_to_rgb", "rgb_to_grayscale", "rgb_to_hsv"]


def _planes(op: str, x: Tensor) -> list[Tensor]:
    if x.shape[-1] != 3:
        raise ValueError(f"{op} takes images of 3 channels, but got {x.shape[-1]}.")
    return split(pixels.wide(x), 3, axis=-1)


def _float_images(op: str, images: TensorLike, data_format: str | None) -> Tensor:
    x = pixels.checked(op, images, data_format)
    if not dtypes.is_float(x.dtype):
        raise ValueError(f"{op} takes floats from 0 to 1, but got {x.dtype}. Pass `images / 255`.")
    return x


@public
def rgb_to_grayscale(images: TensorLike, data_format: str | None = None) -> Tensor:
    """One channel of luma, in the same dtype. Gray images stay as they are."""
    x = pixels.checked("rgb_to_grayscale", images, data_format)
    if x.shape[-1] == 1:
        return pixels.laid_out(x, data_format)
    red, green, blue = _planes("rgb_to_grayscale", x)
    return pixels.laid_out(tensor(0.2989 * red + 0.587 * green + 0.114 * blue, x.dtype), data_format)


@public
def rgb_to_hsv(images: TensorLike, data_format: str | None = None) -> Tensor:
    """Hue, saturation and value. All are from 0 to 1 if the colors are."""
    x = _float_images("rgb_to_hsv", images, data_format)
    red, green, blue = _planes("rgb_to_hsv", x)
    value = maximum(maximum(red, green), blue)
    chroma = value - minimum(minimum(red, green), blue)
    saturation = where(value > 0, chroma, 0) / where(value > 0, value, 1)
    unless_red = where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = where(value == red, green - blue, unless_red) / where(chroma > 0, 6 * chroma, 1)
    hsv = concatenate([where(hue < 0, hue + 1, hue), saturation, value], axis=-1)
    return pixels.laid_out(tensor(hsv, x.dtype), data_format)


@public
def hsv_to_rgb(images: TensorLike, data_format: str | None = None) -> Tensor:
    """The inverse of `rgb_to_hsv`. A hue beyond 0 or 1 goes round again."""
    x = _float_images("hsv_to_rgb", images, data_format)
    hue, saturation, value = _planes("hsv_to_rgb", x)
    sixths_away = arithmetic.abs((6 * hue + tensor([3, 1, 5], hue.dtype)) % 6 - 3)  # From red, green and blue.
    return pixels.laid_out(tensor(value * (1 - saturation * clip(sixths_away - 1, 0, 1)), x.dtype), data_format)
