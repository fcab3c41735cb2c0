"""Strided copies and clearing."""

import numpy as np

from mila.backend.core import Buffer, SliceCopy, Spec
from mila.backend.core.strides import collapse
from mila.backend.cpu.codegen.kernel import kernel
from mila.backend.cpu.codegen.pointers import Ints, Pointer, copy_elements, pointer_to

SHARES = 16
"""Tasks take the same shares of every slice, so that its rows stay on the core that works on them."""
_FIRST, _STEP, _SLOTS, _SLOT_STEP, _NBYTES, _TO_SLOTS, _FIELDS = range(len(SliceCopy._fields) + 1)
_UNSIGNED = {1: "uint8", 2: "uint16", 4: "uint32", 8: "int64"}


def as_bits(buffer: Buffer) -> Buffer:
    """Seen as integers of its item size, so that one kernel moves all such dtypes, bit for bit."""
    return buffer.view(Spec(buffer.shape, _UNSIGNED[buffer.itemsize]))


def describe_walk(shape: tuple[int, ...], target: tuple[int, ...], source: tuple[int, ...]) -> list[int]:
    """The number of axes, then each one's length and two strides, innermost first."""
    shape, strides = collapse(shape, [target, source])
    return [len(shape), *np.array([shape, *strides]).T[::-1].ravel().tolist()]


@kernel
def copy_strided(target: Pointer, source: Pointer, walk: Ints, first: int, last: int) -> None:
    """Copies the elements `first` to `last` of a walk, one run along the innermost axis at a time."""
    length, target_step, source_step = walk[1], walk[2], walk[3]
    while first < last:
        rest, column = divmod(first, length)
        to, origin = target + column * target_step, source + column * source_step
        for axis in range(1, walk[0]):
            rest, position = divmod(rest, walk[3 * axis + 1])
            to += position * walk[3 * axis + 2]
            origin += position * walk[3 * axis + 3]
        count = min(length - column, last - first)
        if target_step == 1 and source_step == 1:
            copy_elements(to, origin, count)
        elif target_step == 1 and source_step == 0:
            value = origin[0]
            for i in range(count):
                to[i] = value
        else:
            for i in range(count):
                to[i * target_step] = origin[i * source_step]
        first += count


@kernel
def copy_run(target: Pointer, source: Pointer, first: int, last: int) -> None:
    copy_elements(target + first, source + first, last - first)


@kernel
def copy_slices(table: Ints, copies: int, turn: Ints, count: int, first: int, last: int) -> None:
    """table: (copies, the fields of a `SliceCopy`)."""
    for number in range(copies):
        row = table + number * _FIELDS
        start, stop = row[_NBYTES] * first // SHARES, row[_NBYTES] * last // SHARES
        for i in range(count):
            part = pointer_to("uint8", row[_FIRST] + (turn[0] + i) * row[_STEP] + start)
            slot = pointer_to("uint8", row[_SLOTS] + i * row[_SLOT_STEP] + start)
            if row[_TO_SLOTS]:
                copy_elements(slot, part, stop - start)
            else:
                copy_elements(part, slot, stop - start)


@kernel
def clear_bytes(target: Pointer, first: int, last: int) -> None:
    for i in range(first, last):
        target[i] = 0
