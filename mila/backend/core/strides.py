"""Strided walks over contiguous buffers. Strides and offsets count elements."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from mila.backend.core.buffer import Buffer

Ints: TypeAlias = tuple[int, ...]


class StridedCopy(NamedTuple):
    """A block of elements to copy."""

    shape: Ints
    target: Buffer
    target_offset: int
    target_strides: Ints
    source: Buffer
    source_offset: int
    source_strides: Ints


class SliceCopy(NamedTuple):
    """Moves a slice in each turn of a loop, between a sequence and a row of slots. It counts bytes.

    The slice of turn `t` is at `first + t * step`. The first turn that is copied has the first slot.
    """

    first: int
    step: int
    slots: int
    slot_step: int
    nbytes: int
    to_slots: bool


def contiguous(shape: Ints) -> Ints:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def broadcast(shape: Ints, to: Ints) -> Ints:
    """The strides that read an array of `shape` as if it had shape `to`."""
    own = (0 if length == 1 else stride for length, stride in zip(shape, contiguous(shape), strict=True))
    return (0,) * (len(to) - len(shape)) + tuple(own)


def window(shape: Ints, starts: Ints, steps: Ints) -> tuple[int, Ints]:
    """The offset and the strides of a slice."""
    walk = contiguous(shape)
    offset = sum(start * stride for start, stride in zip(starts, walk, strict=True))
    return offset, tuple(step * stride for step, stride in zip(steps, walk, strict=True))


def collapse(shape: Ints, strides: Sequence[Ints]) -> tuple[Ints, list[Ints]]:
    """The same walks over as few axes as possible, and at least one."""
    lengths: list[int] = []
    columns: list[list[int]] = []
    for axis, length in enumerate(shape):
        column = [walk[axis] for walk in strides]
        if length == 1:
            continue
        if columns and columns[-1] == [stride * length for stride in column]:
            lengths[-1] *= length
            columns[-1] = column
        else:
            lengths.append(length)
            columns.append(column)
    return (tuple(lengths), list(zip(*columns, strict=True))) if lengths else ((1,), [(1,)] * len(strides))
