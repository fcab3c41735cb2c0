"""Pooling. `forward` leaves a note on each output: the tap that won, or the share that each tap has in the average.

`backward` gathers each input's gradient from the windows that hold it, so nothing is cleared or written twice.
"""

import math
from typing import Any

from mila.backend.contracts.structured import Padding, window_counts
from mila.backend.core import Buffer, Ints, Operation, Spec, register
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.vectors import LANES, load, select, splat, store
from mila.backend.cpu.operations.structured.stencils import (
    Block,
    Stencil,
    Window,
    parts_for,
    run_of,
    stencil_for,
    visit_blocks,
)
from mila.backend.cpu.runtime.context import CpuContext


@helper
def _maximum(arguments: Any, block: Block) -> None:
    out, x, notes, relu = arguments
    least, unbeaten = (splat(0.0), splat(-1.0)) if relu else (splat(-math.inf), splat(run_of(block, 0)[1]))
    for i in range(block.pixels):
        for col in range(0, block.source_channels, LANES):
            count, best, winner = block.source_channels - col, least, unbeaten
            for number in range(block.run_count):
                shift, tap, _ = run_of(block, number)
                value = load(x, block.sources[i] + shift + col, count)
                wins = (value > best) | (value != value)
                best, winner = select(wins, value, best), select(wins, tap, winner)
            store(out, block.targets[i] + col, best, count)
            if notes:
                store(notes, block.targets[i] + col, winner, count)


@helper
def _average(arguments: Any, block: Block) -> None:
    out, x, notes, _ = arguments
    share = 1.0 / splat(block.run_count)
    for i in range(block.pixels):
        for col in range(0, block.source_channels, LANES):
            count, total = block.source_channels - col, splat(0.0)
            for number in range(block.run_count):
                total += load(x, block.sources[i] + run_of(block, number)[0] + col, count)
            store(out, block.targets[i] + col, total * share, count)
            if notes:
                store(notes, block.targets[i] + col, share, count)


@helper
def _gradient(arguments: Any, block: Block) -> None:
    dx, dout, notes, averages = arguments
    for i in range(block.pixels):
        for col in range(0, block.source_channels, LANES):
            count, total = block.source_channels - col, splat(0.0)
            for number in range(block.run_count):
                shift, tap, _ = run_of(block, number)
                place = block.sources[i] + shift + col
                dy, note = load(dout, place, count), load(notes, place, count)
                total += dy * note if averages else select(note == tap, dy, 0.0)
            store(dx, block.targets[i] + col, total, count)


@kernel
def _pool(visit: Any, arguments: Any, stencil: Stencil, parts: int, first: int, last: int) -> None:
    for part in range(first, last):
        visit_blocks(visit, arguments, stencil, part, parts)


@register("pool", "cpu")
class Pool(Operation[CpuContext]):
    def build(self, x: Spec, *, kind: str, size: Ints, strides: Ints, padding: Padding, relu: bool) -> None:
        self.window = Window(x.shape[1:-1], size, strides, padding, (1,) * len(size))
        self.averages, self.relu = kind == "average", relu
        shape = (x.shape[0], *window_counts(*self.window), x.shape[-1])
        self.notes, self.cost = self.saved(shape), math.prod(shape) * math.prod(size) / 3

    def forward(self, out: Buffer, x: Buffer) -> None:
        self._enqueue(_average if self.averages else _maximum, out, x, self.relu, backward=False)

    def backward(self, dx: Buffer, dout: Buffer) -> None:
        self._enqueue(_gradient, dx, dout, self.averages, backward=True)

    def _enqueue(self, visit: Any, target: Buffer, source: Buffer, option: bool, *, backward: bool) -> None:
        batch, *_, channels = target.shape
        stencil = stencil_for(self.context, self.window, batch, channels, channels, backward=backward, joined=False)
        parts, arguments = parts_for(stencil, self.context.tasks_for(self.cost)), (target, source, self.notes, option)
        self.context.for_ranges(parts, _pool, visit, arguments, stencil, parts, nanoseconds=self.cost)
