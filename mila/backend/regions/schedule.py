"""How a region's points become loops: `outer` matrices of `rows` by `cols`, with vectors along the columns.

One nest serves the three kinds of region:

    for each matrix, and each part of its rows:
        what is the same for all rows
        for each row:
            one pass over the columns for each level of row reductions, and a last one for stores and column sums
        what is computed from the column sums

A `Nest` holds no sizes, so a new shape seldom needs a new kernel.
"""

import math
from collections.abc import Container, Iterable
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from mila.backend.core import Ints
from mila.backend.regions.region import Instruction, Region
from mila.backend.regions.walk import Walk

AFTER_ROWS = 1 << 10
"""The stage of a column's result, and of all that depends on one."""
_SHORT_ROW = 64


class Lanes(Enum):
    """Where the elements of one vector lie."""

    SAME = auto()
    ADJACENT = auto()
    APART = auto()


class Digit(NamedTuple):
    """`coordinate // unit % length * stride`. Each is a position among the nest's numbers, or None if not needed."""

    coordinate: str
    unit: int | None
    length: int | None
    stride: int | None


class Place(NamedTuple):
    buffer: int
    offset: int | None
    digits: tuple[Digit, ...]
    lanes: Lanes


class Step(NamedTuple):
    """An instruction, and where in the nest its value exists."""

    function: str
    dtype: str
    operands: Ints
    place: Place | None
    constant: int | None
    """A position among the nest's numbers."""
    reduces: bool
    by_row: bool
    by_col: bool
    stage: int
    """How many passes over its row must come before it."""


class Nest(NamedTuple):
    steps: tuple[Step, ...]
    width: int
    """The lanes of a vector."""
    numbers: int
    """How many int64 arguments its offsets, strides and constants take."""

    @property
    def passes(self) -> list[Ints]:
        """The reductions and stores of each pass. All stores come last, so an output may overwrite an input."""
        found: list[list[int]] = [[] for _ in range(1 + max(step.stage % AFTER_ROWS for step in self.steps))]
        for number, step in enumerate(self.steps):
            if step.reduces and step.by_row:
                found[step.stage - 1].append(number)
            elif step.reduces or (step.function == "store" and step.by_row):
                found[-1].append(number)
        return list(map(tuple, found))

    @property
    def sums(self) -> Ints:
        """The column reductions."""
        return tuple(number for number, step in enumerate(self.steps) if step.reduces and not step.by_row)

    @property
    def endings(self) -> Ints:
        """The stores after the rows. To them, `row` is the number of the part."""
        return tuple(number for number, step in enumerate(self.steps) if step.function == "store" and not step.by_row)

    def needed_by(self, roots: Iterable[int], known: Container[int] = ()) -> list[int]:
        """The steps that give the operands of these, in order, back to the results of reductions and the `known`."""
        found, pending = set(), [operand for root in roots for operand in self.steps[root].operands]
        while pending:
            if (number := pending.pop()) not in found:
                found.add(number)
                pending += () if self.steps[number].reduces or number in known else self.steps[number].operands
        return sorted(found)


class Schedule:
    """It follows from shapes alone, so that a run repeats to the bit."""

    def __init__(self, region: Region) -> None:
        self.region, self.row, self.column = region, region.row, region.column
        self._walks = {each.access.walk for each in region.code if each.access}
        if self.column:
            self.cols, self.rows = self.column
        elif self.row:
            self.cols, self.rows = self.row.length, region.size // self.row.length
        else:
            self.cols, self.rows = self._shape_of_map()
        self.outer = region.size // (self.rows * self.cols)

    def _shape_of_map(self) -> tuple[int, int]:
        """Rows end where some walk first jumps. A short one grows while only what all rows share jumps inside it."""
        jumps = {cut for walk in self._walks for cut in walk.cuts}
        cuts = {cut for cut in jumps if all(walk.fits(cut) for walk in self._walks)}
        shapes = list(pairwise(sorted(cuts - {1} | {self.region.size})))
        cols, end = shapes[0] if shapes else (self.region.size, self.region.size)
        for wider, wider_end in shapes[1:]:
            changing = (walk for walk in self._walks if walk.between(wider, wider_end))
            if cols >= _SHORT_ROW or any(1 < cut < wider for walk in changing for cut in walk.cuts):
                break
            cols, end = wider, wider_end
        return cols, end // cols

    @cached_property
    def streamed(self) -> list[Instruction]:
        """The loads and stores that meet new elements at every point."""
        late = self.region.late
        moving = (x for n, x in enumerate(self.region.code) if x.function in ("load", "store") and n not in late)
        return [each for each in moving if each.access and each.access.walk.elements == self.region.size]

    @property
    def grain(self) -> int:
        """A width that divides this keeps the lanes of every streamed vector together."""
        cuts = (cut for each in self.streamed if each.access for cut in each.access.walk.cuts)
        return math.gcd(self.cols, *(cut for cut in cuts if 1 < cut < self.cols))

    def nest(self, width: int, aligned: bool) -> tuple[Nest, list[int]]:
        """The nest and its numbers. With `aligned`, adjacent lanes must start at a multiple of the width."""
        numbers: dict[tuple[str, int], int] = {}
        steps: list[Step] = []
        for each in self.region.code:
            place = each.access and self._place(*each.access, width, aligned, numbers)
            constant = (
                None if each.bits is None else numbers.setdefault((f"step {len(steps)}", each.bits), len(numbers))
            )
            where = self._where(each, place, [steps[operand] for operand in each.operands])
            steps.append(Step(each.function, each.dtype, each.operands, place, constant, bool(each.span), *where))
        return Nest(tuple(steps), width, len(numbers)), [value for _, value in numbers]

    def _where(self, each: Instruction, place: Place | None, operands: list[Step]) -> tuple[bool, bool, int]:
        stage = max((operand.stage for operand in operands), default=0)
        if each.span and each.span.is_row:
            return True, False, stage + 1
        if each.span or stage == AFTER_ROWS:
            return False, True, AFTER_ROWS
        moves = {digit.coordinate for digit in place.digits} if place else set()
        by_col = "col" in moves or any(operand.by_col for operand in operands)
        by_row = "row" in moves or any(operand.by_row for operand in operands)
        has_no_second_row = by_col and self.rows == 1
        return by_row or has_no_second_row or each.function == "store", by_col, stage

    def _place(self, buffer: int, walk: Walk, width: int, aligned: bool, numbers: dict[tuple[str, int], int]) -> Place:
        def position(role: str, value: int, needless: int) -> int | None:
            """Equal numbers share a position, so that a kernel computes equal addresses once."""
            return None if value == needless else numbers.setdefault((role, value), len(numbers))

        digits = []
        cuts = 1, self.cols, self.rows * self.cols, self.region.size
        for name, (low, high) in zip(("col", "row", "outer"), pairwise(cuts), strict=True):
            for unit, length, stride in walk.between(low, high):
                parts = position(f"{name} unit", unit, 1), position(f"{name} length", length, high // low // unit)
                digits.append(Digit(name, *parts, position(f"{name} stride", stride, 1)))
        return Place(buffer, position("offset", walk.offset, 0), tuple(digits), self._lanes(walk, width, aligned))

    def _lanes(self, walk: Walk, width: int, aligned: bool) -> Lanes:
        terms = walk.between(1, self.cols)
        if not terms or terms[0].unit % width == 0:
            return Lanes.SAME
        unit, length, stride = terms[0]
        is_run = unit == stride == 1 and (length == self.cols or length % width == 0)
        jumps = walk.offset, *(term.stride for term in walk.terms[1:])
        is_misaligned = aligned and any(jump % width for jump in jumps)
        return Lanes.ADJACENT if is_run and not is_misaligned else Lanes.APART
