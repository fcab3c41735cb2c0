"""Resizing, cropping and padding images."""

from collections.abc import Sequence

import numpy as np

from mila import checks
from mila.graph import Tensor, TensorLike, public
from mila.ops import reductions, resampling
from mila.ops.arithmetic import maximum
from mila.ops.creation import arange
from mila.ops.functions import sin
from mila.ops.image import pixels
from mila.ops.indexing import take
from mila.ops.joining import pad
from mila.ops.logic import where
from mila.ops.operands import integers, tensor
from mila.ops.products import tensordot
from mila.ops.shapes import moveaxis
from mila.ops.structured.geometry import per_axis

__all__ = ["crop_images", "pad_images", "resize", "scale_and_translate"]

_METHODS = {
    **{name: name for name in resampling.FILTERS},
    **dict.fromkeys(("linear", "trilinear"), "bilinear"),
    **dict.fromkeys(("cubic", "tricubic"), "bicubic"),
}


@public
def resize(
    images: TensorLike,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    """Resizes to `size`, (height, width), and keeps the dtype. To avoid distortion, it can crop or pad first."""
    x = source = pixels.checked("resize", images, data_format)
    size = per_axis("resize", "size", size, 2)
    resampling.check("resize", interpolation, crop_to_aspect_ratio, pad_to_aspect_ratio)
    checks.one_of("resize", "fill_mode", fill_mode, ["constant"])
    if crop_to_aspect_ratio:
        x = x[..., *resampling.crop_to_ratio(x.shape[-3:-1], size), :]
    if pad_to_aspect_ratio:
        margins = [(0, 0)] * (x.ndim - 3) + resampling.pad_to_ratio(x.shape[-3:-1], size) + [(0, 0)]
        x = pad(x, margins, constant_values=fill_value)
    for axis, target in zip((-3, -2), size, strict=True):
        if x.shape[axis] == target:
            continue
        indices, weights = resampling.taps(x.shape[axis], target, interpolation, antialias)
        x = take(x, indices[0], axis=axis) if interpolation == "nearest" else pixels.gathered(x, indices, weights, axis)
    return pixels.laid_out(pixels.stored(x, source.dtype), data_format)


@public
def scale_and_translate(
    images: TensorLike,
    output_shape: Sequence[int | None],
    scale: TensorLike,
    translation: TensorLike,
    spatial_dims: Sequence[int],
    method: str,
    antialias: bool = True,
) -> Tensor:
    """Resamples to floats, so that the point `p` on each of `spatial_dims` comes to lie at `p * scale + translation`.

    Pixel `i` reaches from `i` to `i + 1`, and beyond the edges lie zeros. It has gradients for all three inputs.
    """
    source, scales, shifts = tensor(images), tensor(scale, "float64"), tensor(translation, "float64")
    interpolation = _METHODS[checks.one_of("scale_and_translate", "method", method, _METHODS)]
    if len(output_shape) != source.ndim or not scales.shape == shifts.shape == (len(spatial_dims),):
        raise ValueError(
            f"scale_and_translate needs an `output_shape` of {source.ndim} axes, and a scale and a translation for "
            f"each of spatial_dims={spatial_dims}, but got {output_shape}, {scales.shape} and {shifts.shape}."
        )
    x = tensor(source, "float64")  # A GPU's product of float32 would round the colors to TF32.
    for index, axis in enumerate(spatial_dims):
        target = checks.integer("scale_and_translate", "output_shape", output_shape[axis])
        centers = (arange(target, dtype="float64") + 0.5 - shifts[index]) / scales[index] - 0.5
        stretch = maximum(1 / scales[index], 1) if antialias else 1
        x = moveaxis(tensordot(x, _weights(x.shape[axis], centers, stretch, interpolation), ([axis], [0])), -1, axis)
    return tensor(x, pixels.float_dtype(source))


def _weights(length: int, centers: Tensor, stretch: Tensor | int, interpolation: str) -> Tensor:
    """(length, target): what `resampling.taps` gives, for centers that are not known while tracing."""
    radius, weight = resampling.FILTERS[interpolation]
    distances = abs(arange(length, dtype="float64")[:, None] - centers) / stretch
    is_near = (distances < radius) & (centers >= -0.5) & (centers <= length - 0.5)
    weights = where(is_near, weight(distances, _sinc), 0)
    total = reductions.sum(weights, axis=0)
    return weights / where(total == 0, 1, total)


def _sinc(x: Tensor) -> Tensor:
    angle = np.pi * maximum(x, 1e-20)
    return sin(angle) / angle


@public
def crop_images(
    images: TensorLike,
    top_cropping: int | None = None,
    left_cropping: int | None = None,
    bottom_cropping: int | None = None,
    right_cropping: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Cuts off margins. For each axis, give two of its two margins and its target length."""
    x = pixels.checked("crop_images", images, data_format)
    height, width = x.shape[-3:-1]
    top, bottom = _margins(
        height, -1, top_cropping=top_cropping, bottom_cropping=bottom_cropping, target_height=target_height
    )
    left, right = _margins(
        width, -1, left_cropping=left_cropping, right_cropping=right_cropping, target_width=target_width
    )
    return pixels.laid_out(x[..., top : height - bottom, left : width - right, :], data_format)


@public
def pad_images(
    images: TensorLike,
    top_padding: int | None = None,
    left_padding: int | None = None,
    bottom_padding: int | None = None,
    right_padding: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Adds margins of zeros. For each axis, give two of its two margins and its target length."""
    x = pixels.checked("pad_images", images, data_format)
    height, width = x.shape[-3:-1]
    rows = _margins(height, 1, top_padding=top_padding, bottom_padding=bottom_padding, target_height=target_height)
    columns = _margins(width, 1, left_padding=left_padding, right_padding=right_padding, target_width=target_width)
    return pixels.laid_out(pad(x, [*[(0, 0)] * (x.ndim - 3), rows, columns, (0, 0)]), data_format)


def _margins(length: int, sign: int, **given: int | None) -> tuple[int, int]:
    """Those before and after an axis, from two of (before, after, target). `sign` is that of their effect."""
    stated = ", ".join(f"{name}={value}" for name, value in given.items())
    known = integers([value for value in given.values() if value is not None])
    if len(known) != 2:
        raise ValueError(f"Give exactly two of {', '.join(given)}, but got {stated}.")
    before, _, target = given.values()
    if target is None:
        margin, other = known
    else:
        margin, target = known
        other = sign * (target - length) - margin
    if margin < 0 or other < 0 or length + sign * (margin + other) < 0:
        raise ValueError(f"No margin or length may be negative, so an axis of {length} pixels cannot have {stated}.")
    return (other, margin) if before is None else (margin, other)
