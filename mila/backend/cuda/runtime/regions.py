"""How a region's points are shared out to threads and blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from mila import dtypes
from mila.backend.core import Buffer, ceil_div, round_up
from mila.backend.cuda.codegen.regions import Team, pointers_of, source_of
from mila.backend.cuda.runtime.kernel import BLOCK, WARP, power_of_two
from mila.backend.regions import Region
from mila.backend.regions.schedule import Schedule

if TYPE_CHECKING:
    from mila.backend.cuda.runtime.context import CudaContext

_FEW_POINTS = 1 << 16
"""So few take less time than a launch, and are done soonest by a thread each."""
_LARGEST_BLOCK = 1024
_TURNS = 2
"""Of a map's thread. They share the loads of what is the same for all rows."""


class _Shape(NamedTuple):
    team: Team
    across: int
    """The threads along one row."""
    block: tuple[int, int]


def _width(schedule: Schedule) -> int:
    """16 bytes of the widest stream."""
    if schedule.region.size <= _FEW_POINTS and not schedule.row:
        return 1
    widest = max((dtypes.ITEMSIZE[each.dtype] for each in schedule.streamed), default=4)
    return math.gcd(schedule.grain, 8, 16 // widest)


def _streams(schedule: Schedule) -> int:
    return sum(each.function == "load" for each in schedule.streamed)


def _along_rows(schedule: Schedule, width: int) -> _Shape:
    """A team of threads holds a row in registers. Column sums take registers too, and leave room for fewer values."""
    vectors = schedule.cols // width
    held = 8 if schedule.column else 24 if _streams(schedule) == 1 else 16
    wanted = ceil_div(vectors, 1 if schedule.region.size <= _FEW_POINTS else min(8, max(1, held // width)))
    threads = power_of_two(vectors, 1, WARP) if vectors <= WARP else min(round_up(wanted, WARP), _LARGEST_BLOCK)
    down, resident = 1 if threads > WARP else BLOCK // threads, 1
    if schedule.column and threads <= WARP and schedule.region.size <= _FEW_POINTS:
        down = power_of_two(schedule.rows, WARP // threads, _LARGEST_BLOCK // threads)  # Perhaps one block does it all.
    elif schedule.column and threads <= 2 * BLOCK:
        down, resident = 2 * BLOCK // threads, 2
    return _Shape(Team(ceil_div(vectors, threads), threads, threads * down, resident), threads, (threads, down))


def _down_columns(schedule: Schedule, width: int) -> _Shape:
    """A thread keeps its columns. A block that sums them is narrow and tall, so that it leaves few partial results."""
    vectors, is_small = schedule.cols // width, schedule.region.size <= _FEW_POINTS
    if schedule.rows == 1 or (is_small and not schedule.column):
        packs = 1
    else:
        packs = 4 if _streams(schedule) <= 3 and schedule.rows > 2 else 2
    narrowest = 8 if schedule.column and (width > 1 or is_small) else WARP
    wide = ceil_div(vectors, max(1, vectors // narrowest))
    down = BLOCK // wide
    if schedule.rows < down * packs:
        down = power_of_two(ceil_div(schedule.rows, packs) // 2 + 1, 1, BLOCK)
        wide = min(BLOCK // down, schedule.outer * vectors)
    resident = 1 if not schedule.column else 4 if _streams(schedule) <= 1 and len(schedule.region.code) < 12 else 2
    return _Shape(Team(packs, 0, BLOCK, resident), vectors, (wide, down))


class RegionLaunch:
    def __init__(self, context: CudaContext, region: Region) -> None:
        self._context, schedule = context, Schedule(region)
        width = _width(schedule)
        team, across, self._block = (_along_rows if schedule.row else _down_columns)(schedule, width)
        self._groups = ceil_div(schedule.outer * across, self._block[0])
        self._frame = schedule.rows, schedule.cols, schedule.outer * across, across, self._groups
        turns = ceil_div(schedule.rows, self._block[1] * (1 if schedule.row else team.packs))
        if schedule.column:
            self.parts = (
                1 if turns <= 2 else max(1, min(turns, context.multiprocessors * team.resident // self._groups))
            )
        else:
            fills_the_gpu = turns * self._groups >= 16 * _TURNS * context.multiprocessors
            self.parts = ceil_div(turns, _TURNS if fills_the_gpu and not schedule.row else 1)
        # What came before wrote the last rows last, and what follows reads the first rows first: both are in the cache.
        self._backwards = schedule.column is not None
        nest, self._numbers = schedule.nest(width, aligned=True)
        self._pointers = list(pointers_of(nest))
        reach = max(region.size, *(each.access.walk.reach for each in region.code if each.access))
        # Without fused multiply-adds, a region rounds exactly as its instructions would alone.
        self._code = source_of(nest, team), f"region<{'u32' if reach < 1 << 31 else 'u64'}>", "--fmad=false"
        self.scratch_bytes = 0

    def prepare(self) -> None:
        self._context.compile_ahead(*self._code)

    def enqueue(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer], parts: int, scratch: Buffer | None) -> None:
        pointers = ((outputs if role == "store" else inputs)[buffer] for role, buffer in self._pointers)
        frame = *self._frame, parts, self._backwards
        self._context.compiled(*self._code)(self._groups * parts, self._block, frame, *pointers, *self._numbers)
