"""How a region's points are shared out to tasks. The order of its sums never depends on the number of threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mila import dtypes
from mila.backend.core import Buffer, ceil_div, round_up
from mila.backend.cpu.codegen import native
from mila.backend.cpu.codegen.functions import LOOPS, ON_SCALARS
from mila.backend.cpu.codegen.kernel import load_cached
from mila.backend.cpu.codegen.regions import Frame, addressed, module_of, scratch_rows
from mila.backend.cpu.codegen.vectors import LANES
from mila.backend.regions import Region
from mila.backend.regions.region import effort
from mila.backend.regions.schedule import Nest, Schedule, Step

if TYPE_CHECKING:
    from mila.backend.cpu.runtime.context import CpuContext

_STRETCH = 2048
"""So many columns of a few rows of scratch space stay in the first-level cache."""
_ITEM = 1 << 13
_ROWS_OF_A_SUM, _MOST_PARTS = 128, 256
"""Parts spread a column's sum over the threads, and bound its rounding error."""
_GAP = 4096
"""Bytes between two threads' scratch space. A core fetches beyond what it reads, and would take the other's lines."""
_entries: dict[tuple[Nest, bool], int] = {}


def _width(schedule: Schedule) -> int:
    if schedule.cols == 1:
        return 1
    is_halved = schedule.cols < LANES or (schedule.grain % LANES == LANES // 2 and schedule.rows > 1)
    return LANES // 2 if is_halved else LANES


def _entry(nest: Nest, has_tail: bool) -> int:
    def compile_(symbol: str) -> bytes:
        return native.assemble(module_of(nest, has_tail, symbol))

    if (nest, has_tail) not in _entries:
        _entries[nest, has_tail] = load_cached("region", (nest, has_tail), compile_)
    return _entries[nest, has_tail]


class RegionLaunch:
    def __init__(self, context: CpuContext, region: Region) -> None:
        self._context, self._schedule = context, Schedule(region)
        rows, cols = self._schedule.rows, self._schedule.cols
        self._nest, self._numbers = self._schedule.nest(_width(self._schedule), aligned=False)
        self._stretch = round_up(cols if region.row else min(cols, _STRETCH), LANES)
        if region.column:
            self.parts = min(ceil_div(rows, _ROWS_OF_A_SUM), _MOST_PARTS)
        else:
            self.parts = min(rows, ceil_div(rows * self._stretch, _ITEM), _MOST_PARTS)
        kept = [dtypes.accumulator(self._nest.steps[number].dtype) for number, _ in scratch_rows(self._nest)]
        self._scratch_row = self._stretch * max((dtypes.ITEMSIZE[dtype] for dtype in kept), default=0) + 64
        self._scratch_room = len(kept) * self._scratch_row + _GAP if kept else 0
        self.scratch_bytes = context.threads * self._scratch_room
        self._addressed = [self._nest.steps[number] for number in addressed(self._nest)]
        self._nanoseconds = region.size * (0.03 * sum(effort(each.function) for each in region.code) + 2 / cols)
        self._entry = 0

    def prepare(self) -> None:
        self._entry = self._entry or _entry(self._nest, self._schedule.cols % self._nest.width > 0)

    def enqueue(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer], parts: int, scratch: Buffer | None) -> None:
        self.prepare()
        schedule = self._schedule
        frame = Frame(
            schedule.rows, schedule.cols, parts, self._stretch, scratch, self._scratch_row, self._scratch_room
        )
        arguments = *frame, *self._numbers, *(self._address(step, outputs, inputs) for step in self._addressed)
        words = [value.address if isinstance(value, Buffer) else value or 0 for value in arguments]
        items = schedule.outer * parts * ceil_div(schedule.cols, self._stretch)
        self._context.enqueue(items, self._entry, words, arguments, self._nanoseconds)

    def _address(self, step: Step, outputs: Sequence[Buffer], inputs: Sequence[Buffer]) -> Any:
        if step.place:
            return (outputs if step.function == "store" else inputs)[step.place.buffer]
        kinds = (self._nest.steps[number].dtype for number in step.operands)
        buffers = (self._context.null(dtypes.accumulator(dtype)) for dtype in (step.dtype, *kinds))
        return LOOPS[len(step.operands)].prepare(ON_SCALARS[step.function], *buffers)[0]
