"""Strided copies, clearing and transposing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mila.backend.core import Buffer, SliceCopy, StridedCopy, ceil_div
from mila.backend.core.strides import collapse, contiguous
from mila.backend.cuda.runtime.kernel import BLOCK, WARP, unit_of

if TYPE_CHECKING:
    from mila.backend.cuda.runtime.context import CudaContext

_AXES = _COPIES = 8


def clear(context: CudaContext, target: Buffer) -> None:
    unit, size = unit_of(target.nbytes, target.address)
    context.kernel("copies.cu", "clear", unit).for_each(target.nbytes // size, target)


def transpose(context: CudaContext, out: Buffer, x: Buffer, rows: int, cols: int, *types: str) -> None:
    """Swaps the last two axes of (..., rows, cols). It converts between float dtypes, and honours an addend."""
    is_even = not any(n % 2 for n in (rows, cols, x.address // x.itemsize, out.address // out.itemsize))
    width = 2 if is_even and x.itemsize == 2 else 1
    tiles = x.size // (rows * cols) * ceil_div(rows, width * WARP) * ceil_div(cols, width * WARP)
    kernel = context.kernel("copies.cu", "transpose", *(types or (out.dtype, x.dtype)), width)
    kernel(tiles, (WARP, BLOCK // WARP), out, out.addend, x, rows, cols)


def copy_strided(context: CudaContext, copies: Sequence[StridedCopy]) -> None:
    """Several copies share a launch, and contiguous runs move 16 bytes at a time where they line up."""
    copies = [part for copy in copies if math.prod(copy.shape) for part in _simplified(copy)]
    if len(copies) == 1 and _is_transposition(only := copies[0]):
        bits, _ = unit_of(only.target.itemsize)
        transpose(context, only.target, only.source, only.shape[-1], only.shape[-2], bits, bits)
        return
    for start in range(0, len(copies), _COPIES):
        group, itemsize = copies[start : start + _COPIES], copies[0].target.itemsize
        unit, size = unit_of(*(count * itemsize for copy in group for count in _run_sizes(copy)))
        described = [_describe(copy, size // itemsize) for copy in group]
        largest = max(fields[2] for fields in described)
        kernel = context.kernel("copies.cu", "copy_strided", unit, "u32" if largest < 1 << 31 else "i64")
        kernel((ceil_div(largest, BLOCK), len(group)), BLOCK, (*described, *[described[0]] * (_COPIES - len(group))))


def copy_slices(context: CudaContext, slices: Sequence[SliceCopy], turn: Buffer, count: int) -> None:
    """Slices that can be moved in equally wide units share a launch."""
    by_unit = defaultdict(list)
    for each in slices:
        by_unit[unit_of(each.first, each.nbytes)].append(each)
    for (unit, size), group in by_unit.items():
        blocks = ceil_div(max(each.nbytes for each in group), size * BLOCK)
        kernel = context.kernel("copies.cu", "copy_slices", unit)
        kernel((blocks, count, len(group)), BLOCK, context.table_of(group), turn)


def _simplified(copy: StridedCopy) -> Iterator[StridedCopy]:
    shape, (to, origin) = collapse(copy.shape, [copy.target_strides, copy.source_strides])
    if len(shape) <= _AXES:
        yield copy._replace(shape=shape, target_strides=to, source_strides=origin)
        return
    for i in range(shape[0]):
        offsets = copy.target_offset + i * to[0], copy.source_offset + i * origin[0]
        yield from _simplified(
            StridedCopy(shape[1:], copy.target, offsets[0], to[1:], copy.source, offsets[1], origin[1:])
        )


def _is_transposition(copy: StridedCopy) -> bool:
    shape, size = copy.shape, math.prod(copy.shape)
    if len(shape) not in (2, 3) or min(shape[-2:]) < 16 or not size == copy.source.size == copy.target.size:
        return False
    swapped = (shape[-1] * shape[-2], 1, shape[-2])[-len(shape) :]
    return copy.target_strides == contiguous(shape) and copy.source_strides == swapped


def _run_sizes(copy: StridedCopy) -> tuple[int, ...]:
    """The numbers of elements that a unit must divide."""
    if (copy.target_strides[-1], copy.source_strides[-1]) != (1, 1):
        return (1,)
    itemsize = copy.target.itemsize
    starts = (
        copy.target.address // itemsize + copy.target_offset,
        copy.source.address // itemsize + copy.source_offset,
    )
    return copy.shape[-1], *starts, *copy.target_strides[:-1], *copy.source_strides[:-1]


def _describe(copy: StridedCopy, per_unit: int) -> tuple[int, ...]:
    itemsize, padding = copy.target.itemsize, (0,) * (_AXES - len(copy.shape))
    lengths = copy.shape[-1] // per_unit, *copy.shape[-2::-1]
    to, origin = (
        (walk[-1], *(s // per_unit for s in walk[-2::-1])) for walk in (copy.target_strides, copy.source_strides)
    )
    starts = (
        copy.target.address + copy.target_offset * itemsize,
        copy.source.address + copy.source_offset * itemsize,
    )
    return *starts, math.prod(lengths), len(lengths), *lengths, *padding, *to, *padding, *origin, *padding
