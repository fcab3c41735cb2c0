"""Cutting images and volumes into patches, and putting those together again."""

import math
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks
from mila.graph import Size, Tensor, TensorLike, public
from mila.ops.image import pixels
from mila.ops.indexing import take
from mila.ops.joining import pad
from mila.ops.shapes import reshape, transpose
from mila.ops.structured.geometry import IntOrInts, explicit_padding, per_axis

__all__ = ["extract_patches", "extract_patches_3d", "reconstruct_patches"]


def _patch(op: str, size: IntOrInts) -> tuple[int, ...]:
    """Three sides are those of a volume's patch."""
    return per_axis(op, "size", size, 3 if isinstance(size, Sized) and len(size) == 3 else 2)


@public
def extract_patches(
    images: TensorLike,
    size: IntOrInts,
    strides: IntOrInts | None = None,
    dilation_rate: IntOrInts = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """Cuts into flattened patches, (..., rows, columns, patch height × patch width × C), by default without overlap.

    With a `size` of three sides, it takes volumes.
    """
    op = "extract_patches"
    patch = _patch(op, size)
    rank = len(patch)
    x = pixels.checked(op, images, data_format, rank)
    checks.one_of(op, "padding", padding, ("valid", "same"))
    steps = patch if strides is None else per_axis(op, "strides", strides, rank)
    gaps = per_axis(op, "dilation_rate", dilation_rate, rank)
    lead = x.ndim - rank - 1
    lengths = x.shape[lead:-1]
    x = pad(x, [*[(0, 0)] * lead, *explicit_padding(padding, lengths, patch, steps, gaps), (0, 0)])
    for axis, taps, step, gap in zip(range(-1 - rank, -1), patch, steps, gaps, strict=True):
        starts = np.arange(0, x.shape[axis] - (taps - 1) * gap, step)
        if not starts.size:
            raise ValueError(f"{op} cannot fit a patch of size={size} into images of {lengths} pixels.")
        x = take(x, starts[:, None] + np.arange(taps) * gap, axis=axis)
    x = transpose(x, _grid_first(lead, rank))
    return pixels.laid_out(reshape(x, (*x.shape[: lead + rank], math.prod(patch) * x.shape[-1])), data_format, rank)


def _grid_first(lead: int, rank: int) -> list[int]:
    """The transpose from (..., rows, patch height, columns, patch width, C) to (..., rows, columns, *patch, C)."""
    last = lead + 2 * rank
    return [*range(lead), *range(lead, last, 2), *range(lead + 1, last, 2), last]


def extract_patches_3d(
    volumes: TensorLike,
    size: IntOrInts,
    strides: IntOrInts | None = None,
    dilation_rate: IntOrInts = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """`extract_patches` of volumes, (..., D, H, W, C). One integer is the `size` of a cube."""
    patch = per_axis("extract_patches_3d", "size", size, 3)
    return extract_patches(volumes, patch, strides, dilation_rate, padding, data_format)


@public
def reconstruct_patches(
    patches: TensorLike,
    size: IntOrInts,
    output_size: Sequence[int] | None = None,
    strides: IntOrInts | None = None,
    padding: str = "valid",
    data_format: str | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Undoes `extract_patches`. Overlaps get their "mean" or "sum", and gaps 0. "same" needs the `output_size`."""
    op = "reconstruct_patches"
    patch = _patch(op, size)
    rank = len(patch)
    x = source = pixels.checked(op, patches, data_format, rank)
    checks.one_of(op, "padding", padding, ("valid", "same"))
    checks.one_of(op, "reduction", reduction, ("mean", "sum"))
    steps = patch if strides is None else per_axis(op, "strides", strides, rank)
    lead = x.ndim - rank - 1
    channels, rest = divmod(x.shape[-1], math.prod(patch))
    if rest:
        raise ValueError(f"{op} got patches of {x.shape[-1]} values, which is not divisible by the pixels of {patch}.")
    grid = x.shape[lead:-1]
    if output_size is None and padding == "valid":
        lengths = tuple((count - 1) * step + side for count, side, step in zip(grid, patch, steps, strict=True))
    else:
        lengths = per_axis(op, "output_size", output_size, rank)
    margins = explicit_padding(padding, lengths, patch, steps, (1,) * rank)

    x = transpose(reshape(x, (*x.shape[:-1], *patch, channels)), np.argsort(_grid_first(lead, rank)).tolist())
    x = reshape(x, (*x.shape[:lead], *(count * side for count, side in zip(grid, patch, strict=True)), channels))
    for index, (count, side, step, length) in enumerate(zip(grid, patch, steps, lengths, strict=True)):
        last, rest = divmod(length + sum(margins[index]) - side, step)
        # Unknown axes share one stand-in size, which cannot fit them all exactly.
        fits = count > last if isinstance(count, Size) else count == last + 1
        if not fits or (rest and padding == "valid"):
            raise ValueError(
                f"{op} cannot make output_size={lengths} of a grid of {grid} patches of {patch}, with strides={steps} "
                f"and padding={padding!r}. Pass the settings that they were extracted with."
            )
        indices, covers = _covering(np.arange(length) + margins[index][0], side, step, int(last))
        axis = index - rank - 1
        if step == side:
            x = take(x, indices[0], axis=axis)
        else:
            weights = covers / covers.sum(0).clip(min=1) if reduction == "mean" else covers
            x = pixels.gathered(x, indices, weights, axis)
    return pixels.laid_out(pixels.stored(x, source.dtype), data_format, rank)


def _covering(places: NDArray[Any], side: int, step: int, last: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each patch that might cover a place: where its pixel lies among the patches side by side, and if it does."""
    patches = places // step - np.arange(math.ceil(side / step))[:, None]
    offsets = places - patches * step
    covers = (patches >= 0) & (patches <= last) & (offsets < side)
    return np.where(covers, patches * side + offsets, 0), covers
