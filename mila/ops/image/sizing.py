"""Resizing, cropping and padding images, and cutting them into patches."""

from collections.abc import Sequence

import numpy as np

from mila import checks, dtypes
from mila.graph import Tensor, TensorLike, public
from mila.ops import reductions, resampling
from mila.ops.image import pixels
from mila.ops.indexing import take
from mila.ops.joining import pad
from mila.ops.operands import integers, tensor
from mila.ops.shapes import reshape, swapaxes
from mila.ops.structured.geometry import explicit_padding, per_axis

__all__ = ["crop_images", "extract_patches", "pad_images", "resize"]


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
        if interpolation == "nearest":
            x = take(x, indices[0], axis=axis)
        else:
            wide = dtypes.promote(x.dtype, "float32")
            factors = tensor(weights.reshape(weights.shape + (1,) * (-1 - axis)), wide)
            x = reductions.sum(take(x, indices, axis=axis) * factors, axis=axis - 1)
    return pixels.stored(x, source.dtype)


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
    return x[..., top : height - bottom, left : width - right, :]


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
    return pad(x, [*[(0, 0)] * (x.ndim - 3), rows, columns, (0, 0)])


def _margins(length: int, sign: int, **given: int | None) -> tuple[int, int]:
    """Those before and after an axis, from two of (before, after, target). `sign` is that of their effect."""
    stated = ", ".join(f"{name}={value}" for name, value in given.items())
    known = integers([value for value in given.values() if value is not None])
    if len(known) != 2:
        raise ValueError(f"Give exactly two of {', '.join(given)}, but got {stated}.")
    before, _, target = given.values()
    first, second = known
    if target is not None:
        second = sign * (second - length) - first
    if first < 0 or second < 0 or length + sign * (first + second) < 0:
        raise ValueError(f"No margin or length may be negative, so an axis of {length} pixels cannot have {stated}.")
    return (second, first) if before is None else (first, second)


@public
def extract_patches(
    images: TensorLike,
    size: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    dilation_rate: int | Sequence[int] = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Cuts into flattened patches, (..., rows, columns, patch height × patch width × C), by default without overlap."""
    x = pixels.checked("extract_patches", images, data_format)
    checks.one_of("extract_patches", "padding", padding, ("valid", "same"))
    settings = {"size": size, "strides": strides or size, "dilation_rate": dilation_rate}
    patch, steps, gaps = (per_axis("extract_patches", name, value, 2) for name, value in settings.items())
    x = pad(x, [*[(0, 0)] * (x.ndim - 3), *explicit_padding(padding, x.shape[-3:-1], patch, steps, gaps), (0, 0)])
    rows, columns = (
        np.arange(0, length - (taps - 1) * gap, step)[:, None] + np.arange(taps) * gap
        for length, taps, step, gap in zip(x.shape[-3:-1], patch, steps, gaps, strict=True)
    )
    if not rows.size or not columns.size:
        raise ValueError(f"extract_patches cannot fit a patch of size={size} into images of shape {x.shape}.")
    x = swapaxes(take(take(x, rows, axis=-3), columns, axis=-2), -4, -3)
    return reshape(x, (*x.shape[:-3], -1))
