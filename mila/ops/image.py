"""Ops on one image, (H, W, C), or on a batch of them."""

from collections.abc import Callable, Sequence

import numpy as np

from mila import checks, dtypes
from mila.graph import Tensor, TensorLike, public
from mila.ops import arithmetic, reductions, resampling
from mila.ops.arithmetic import clip, floor, minimum, sign
from mila.ops.creation import arange, ones_like
from mila.ops.indexing import take
from mila.ops.joining import pad, unstack
from mila.ops.logic import where
from mila.ops.operands import tensor
from mila.ops.shapes import reshape, swapaxes
from mila.ops.structured.geometry import channels_last, explicit_padding, per_axis

__all__ = ["affine_transform", "extract_patches", "resize"]

_FILL_MODES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "constant": lambda i, n: clip(i, 0, n - 1),
    "nearest": lambda i, n: clip(i, 0, n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: minimum(i % (2 * n), (-1 - i) % (2 * n)),
    "mirror": lambda i, n: minimum(i % max(2 * n - 2, 1), -i % max(2 * n - 2, 1)),
}
"""Which pixel stands in for index `i`, on an axis of `n`."""


def _images(op: str, images: TensorLike, data_format: str | None) -> Tensor:
    channels_last(op, data_format)
    x = tensor(images)
    if x.ndim not in (3, 4):
        raise ValueError(f"{op} takes images of shape (H, W, C) or (B, H, W, C), but got shape {x.shape}.")
    return x


def _as_pixels(x: Tensor, dtype: str) -> Tensor:
    """Integer pixels are rounded, and saturate."""
    if dtypes.is_integer(dtype) and x.dtype != dtype:
        x = clip(arithmetic.round(x), float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
    return tensor(x, dtype)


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
    x = source = _images("resize", images, data_format)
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
    return _as_pixels(x, source.dtype)


@public
def affine_transform(
    images: TensorLike,
    transform: TensorLike,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    """Warps by a `transform` of `[a0, a1, a2, b0, b1, b2, c0, c1]`, one for all images or one for each.

    The pixel at (x, y) comes from ((a0 x + a1 y + a2) / k, (b0 x + b1 y + b2) / k), with k = c0 x + c1 y + 1.
    """
    source = _images("affine_transform", images, data_format)
    checks.one_of("affine_transform", "interpolation", interpolation, ("nearest", "bilinear"))
    inside = _FILL_MODES[checks.one_of("affine_transform", "fill_mode", fill_mode, _FILL_MODES)]
    batch, height, width, channels = (1, *source.shape)[-4:]
    transform = tensor(transform, "float32")
    if transform.shape not in ((8,), (1, 8), (batch, 8)):
        raise ValueError(
            f"affine_transform needs a transform of shape (8,) or ({batch}, 8), but got {transform.shape}."
        )
    a0, a1, a2, b0, b1, b2, c0, c1 = unstack(reshape(transform, (-1, 8, 1, 1)), axis=1)
    x, y = arange(width, dtype="float32"), arange(height, dtype="float32")[:, None]
    k = c0 * x + c1 * y + 1
    pixels, first_rows = reshape(source, (-1, channels)), arange(batch)[:, None, None] * height

    terms = []
    for row, row_weight in _neighbors((b0 * x + b1 * y + b2) / k, interpolation):
        for column, column_weight in _neighbors((a0 * x + a1 * y + a2) / k, interpolation):
            i, j = inside(row, height), inside(column, width)
            values = take(pixels, (first_rows + i) * width + j, axis=0)
            values = tensor(values, dtypes.promote(source.dtype, "float32"))
            if fill_mode == "constant":
                values = where(((i == row) & (j == column))[..., None], values, fill_value)
            terms.append(values * (row_weight * column_weight)[..., None])
    return _as_pixels(reshape(sum(terms[1:], terms[0]), source.shape), source.dtype)


def _neighbors(position: Tensor, interpolation: str) -> list[tuple[Tensor, Tensor]]:
    """The indices around a position, each with its weight."""
    if interpolation == "nearest":
        return [(tensor(position + 0.5 * sign(position), "int32"), ones_like(position))]
    below = floor(position)
    index, fraction = tensor(below, "int32"), position - below
    return [(index, 1 - fraction), (index + 1, fraction)]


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
    x = _images("extract_patches", images, data_format)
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
