"""Strided copies, clearing and transposing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mila.backend.core import Buffer, Region, ceil_div
from mila.backend.core.strides import collapse, contiguous
from mila.backend.cuda.runtime.kernel import BLOCK, WARP, unit_of

if TYPE_CHECKING:
    from mila.backend.cuda.runtime.context import CudaContext

_AXES = _REGIONS = 8


def clear(context: CudaContext, target: Buffer) -> None:
    unit, size = unit_of(target.nbytes, target.address)
    context.kernel("copies.cu", "clear", unit).for_each(target.nbytes // size, target)


def transpose(context: CudaContext, out: Buffer, x: Buffer, rows: int, cols: int, *types: str) -> None:
    """Swaps the last two axes of (..., rows, cols). It converts between float dtypes, and honours an addend."""
    tiles = x.size // (rows * cols) * ceil_div(rows, WARP) * ceil_div(cols, WARP)
    kernel = context.kernel("copies.cu", "transpose", *(types or (out.dtype, x.dtype)))
    kernel(tiles, (WARP, BLOCK // WARP), out, out.addend, x, rows, cols)


def copy_regions(context: CudaContext, regions: Sequence[Region]) -> None:
    """Several regions share a launch, and contiguous runs move 16 bytes at a time where they line up."""
    regions = [part for region in regions if math.prod(region.shape) for part in _simplified(region)]
    if len(regions) == 1 and _is_transposition(only := regions[0]):
        bits, _ = unit_of(only.target.itemsize)
        transpose(context, only.target, only.source, only.shape[-1], only.shape[-2], bits, bits)
        return
    for start in range(0, len(regions), _REGIONS):
        group, itemsize = regions[start : start + _REGIONS], regions[0].target.itemsize
        unit, size = unit_of(*(count * itemsize for region in group for count in _run_sizes(region)))
        described = [_describe(region, size // itemsize) for region in group]
        largest = max(fields[2] for fields in described)
        kernel = context.kernel("copies.cu", "copy_regions", unit, "u32" if largest < 1 << 31 else "i64")
        kernel((ceil_div(largest, BLOCK), len(group)), BLOCK, (*described, *[described[0]] * (_REGIONS - len(group))))


def _simplified(region: Region) -> Iterator[Region]:
    shape, (to, origin) = collapse(region.shape, [region.target_strides, region.source_strides])
    if len(shape) <= _AXES:
        yield region._replace(shape=shape, target_strides=to, source_strides=origin)
        return
    for i in range(shape[0]):
        offsets = region.target_offset + i * to[0], region.source_offset + i * origin[0]
        yield from _simplified(
            Region(shape[1:], region.target, offsets[0], to[1:], region.source, offsets[1], origin[1:])
        )


def _is_transposition(region: Region) -> bool:
    shape, size = region.shape, math.prod(region.shape)
    if len(shape) not in (2, 3) or min(shape[-2:]) < 8 or not size == region.source.size == region.target.size:
        return False
    swapped = (shape[-1] * shape[-2], 1, shape[-2])[-len(shape) :]
    return region.target_strides == contiguous(shape) and region.source_strides == swapped


def _run_sizes(region: Region) -> tuple[int, ...]:
    """The numbers of elements that a unit must divide."""
    if (region.target_strides[-1], region.source_strides[-1]) != (1, 1):
        return (1,)
    itemsize = region.target.itemsize
    starts = (
        region.target.address // itemsize + region.target_offset,
        region.source.address // itemsize + region.source_offset,
    )
    return region.shape[-1], *starts, *region.target_strides[:-1], *region.source_strides[:-1]


def _describe(region: Region, per_unit: int) -> tuple[int, ...]:
    itemsize, padding = region.target.itemsize, (0,) * (_AXES - len(region.shape))
    lengths = region.shape[-1] // per_unit, *region.shape[-2::-1]
    to, origin = (
        (walk[-1], *(s // per_unit for s in walk[-2::-1])) for walk in (region.target_strides, region.source_strides)
    )
    starts = (
        region.target.address + region.target_offset * itemsize,
        region.source.address + region.source_offset * itemsize,
    )
    return *starts, math.prod(lengths), len(lengths), *lengths, *padding, *to, *padding, *origin, *padding
