"""How a region's points are shared out to threads and blocks.

The numbers here come from timing each choice inside whole training steps on an H100. They follow from the shapes and
the code alone, so a run repeats to the bit.
"""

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

_FEW_POINTS = 1 << 18
"""So few take about as long as a launch, and are done soonest by many threads with little each."""
_LARGEST_BLOCK = 1024
_KEPT_VALUES = 64
"""The registers that a thread can give to its columns' sums and parameters."""
_TURNS = 4
"""Of a map's thread. They share the loads that serve all rows."""


class _Demands(NamedTuple):
    """What a region asks of a thread, for each lane."""

    streams: int
    """The loads that meet new elements in each row."""
    kept: int
    """The sums, and the loads that serve all rows."""

    @classmethod
    def of(cls, schedule: Schedule) -> _Demands:
        nest, _ = schedule.nest(1, aligned=False)
        in_loop = (nest.steps[number] for number in nest.needed_by(root for roots in nest.passes for root in roots))
        loads = [step.by_row for step in in_loop if step.function == "load" and step.by_col]
        return cls(loads.count(True), loads.count(False) + len(nest.sums))


class _Shape(NamedTuple):
    width: int
    team: Team
    block: tuple[int, int]
    turns: int = 1
    """The most that a block takes, where it has no sums."""


def _widest(schedule: Schedule, kept: int = 0) -> int:
    """16 bytes of the widest stream, if the registers allow."""
    itemsize = max((dtypes.ITEMSIZE[each.dtype] for each in schedule.streamed), default=4)
    room = power_of_two(_KEPT_VALUES // max(kept, 1) // 2 + 1, 1, 8)
    return math.gcd(schedule.grain, 16 // itemsize, room)


def _along_rows(schedule: Schedule, demands: _Demands) -> _Shape:
    """A team of threads holds a row in registers. Column sums take registers too, and leave room for fewer vectors."""
    width, is_small = _widest(schedule, demands.kept), schedule.region.size <= _FEW_POINTS
    vectors = schedule.cols // width
    if is_small or (schedule.column and demands.streams > 3):
        held = width
    elif schedule.column:
        held = width * max(1, 4 - demands.kept)
    else:
        held = 32 if demands.streams <= 2 else 16
    wanted = ceil_div(vectors, min(8, held // width))
    threads = power_of_two(wanted, 1, WARP) if wanted <= WARP else min(round_up(wanted, WARP), _LARGEST_BLOCK)
    down = max(1, (2 * BLOCK if schedule.column else 2 * WARP) // threads)
    if schedule.column and is_small and threads <= WARP:
        down = power_of_two(schedule.rows, WARP // threads, _LARGEST_BLOCK // threads)  # Perhaps one block does it all.
    looks_ahead = schedule.column is not None and threads * down <= 2 * BLOCK
    return _Shape(width, Team(ceil_div(vectors, threads), threads, threads * down, 1, looks_ahead), (threads, down))


def _summing(schedule: Schedule, demands: _Demands) -> _Shape:
    """A block is narrow and tall, so that it leaves few partial results."""
    if schedule.region.size <= _FEW_POINTS:
        return _down_columns(schedule, 1, Team(4 if demands.streams <= 4 else 1, 0, 2 * BLOCK, 1, True), narrowest=8)
    width = _widest(schedule, demands.kept)
    looks_ahead, has_short_vectors = demands.streams <= 2, width < _widest(schedule)
    most_packs = 4 if demands.streams <= 1 or has_short_vectors else 2
    packs = most_packs if demands.streams <= 4 else 1
    return _down_columns(schedule, width, Team(packs, 0, BLOCK, 2, looks_ahead), narrowest=16 if width > 1 else WARP)


def _mapping(schedule: Schedule, demands: _Demands) -> _Shape:
    """A thread takes several rows where they share loads, and then fewer columns."""
    is_tiny = schedule.region.size <= _FEW_POINTS // 4
    width = 1 if is_tiny else _widest(schedule, demands.kept)
    if is_tiny or not demands.kept:
        return _down_columns(schedule, width, Team(1, 0, BLOCK, 1), WARP)
    return _down_columns(schedule, min(width, 4), Team(2, 0, BLOCK, 1), WARP)._replace(turns=_TURNS)


def _down_columns(schedule: Schedule, width: int, team: Team, narrowest: int) -> _Shape:
    """A thread keeps its columns. Where rows are few, a block grows wider, perhaps over several matrices."""
    vectors = schedule.cols // width
    wide = ceil_div(vectors, max(1, vectors // narrowest))
    down = team.block // wide
    if schedule.rows < down * team.packs:
        down = power_of_two(ceil_div(schedule.rows, team.packs) // 2 + 1, 1, team.block)
        wide = min(team.block // down, schedule.outer * vectors)
    return _Shape(width, team, (wide, down))


def _shape_for(schedule: Schedule) -> _Shape:
    demands = _Demands.of(schedule)
    if schedule.row:
        return _along_rows(schedule, demands)
    return _summing(schedule, demands) if schedule.column else _mapping(schedule, demands)


class RegionLaunch:
    def __init__(self, context: CudaContext, region: Region) -> None:
        self._context, schedule = context, Schedule(region)
        width, team, self._block, most_turns = _shape_for(schedule)
        across = team.row_threads or schedule.cols // width
        self._groups = ceil_div(schedule.outer * across, self._block[0])
        self._frame = schedule.rows, schedule.cols, schedule.outer * across, across, self._groups
        turns = ceil_div(schedule.rows, self._block[1] * (1 if schedule.row else team.packs))
        filling = context.multiprocessors * team.resident
        if schedule.column:
            self.parts = 1 if turns <= 4 else max(1, min(turns, filling // self._groups))
        else:
            self.parts = max(ceil_div(turns, most_turns), min(turns, ceil_div(4 * filling, self._groups)))
        nest, self._numbers = schedule.nest(width, aligned=True)
        self._pointers = list(pointers_of(nest))
        reach = max(region.size, *(each.access.walk.reach for each in region.code if each.access))
        # Without fused multiply-adds, a region rounds exactly as its instructions would alone.
        self._code = source_of(nest, team), f"region<{'u32' if reach < 1 << 31 else 'u64'}>", "--fmad=false"
        self.scratch_bytes = 0

    def prepare(self) -> None:
        self._context.compiled(*self._code)

    def enqueue(self, outputs: Sequence[Buffer], inputs: Sequence[Buffer], parts: int, scratch: Buffer | None) -> None:
        pointers = ((outputs if role == "store" else inputs)[buffer] for role, buffer in self._pointers)
        frame = *self._frame, parts
        self._context.compiled(*self._code)(self._groups * parts, self._block, frame, *pointers, *self._numbers)
