"""Weights packed once for a whole call, as the panels that `multiply_tile` reads."""

from typing import NamedTuple

from mila.backend.core import Buffer
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats
from mila.backend.cpu.codegen.vectors import LANES
from mila.backend.cpu.operations.gemm import Matrix, pack
from mila.backend.cpu.runtime.context import CpuContext


class Layout(NamedTuple):
    """A (depth, width) matrix for each group and tap, stored as (groups, ⌈width / LANES⌉, taps, depth, LANES)."""

    groups: int
    taps: int
    depth: int
    width: int


def layout_of(groups: int, taps: int, rows: int, cols: int, transposed: bool) -> Layout:
    """For weights (taps, rows, groups, cols)."""
    return Layout(groups, taps, cols, rows) if transposed else Layout(groups, taps, rows, cols)


def panel_count(layout: Layout) -> int:
    return layout.groups * -(-layout.width // LANES)


def packed_shape(layout: Layout) -> tuple[int, ...]:
    return panel_count(layout), layout.taps * layout.depth, LANES


@helper
def locate(layout: Layout, panel: int) -> tuple[int, int, int]:
    """A panel's group, its first column within the group, and how many columns it has."""
    group, number = divmod(panel, (layout.width + LANES - 1) // LANES)
    return group, number * LANES, min(LANES, layout.width - number * LANES)


@kernel
def _pack_panels(packed: Floats, weights: Floats, layout: Layout, transposed: int, first: int, last: int) -> None:
    """An item is one tap of one panel."""
    groups, taps, depth, width = layout
    cols = depth if transposed else width
    row_step, col_step = (1, groups * cols) if transposed else (groups * cols, 1)
    for item in range(first, last):
        panel, tap = divmod(item, taps)
        group, col, count = locate(layout, panel)
        corner = weights + (tap * groups * depth * width + group * cols + col * col_step)
        pack(packed + item * depth * LANES, LANES, Matrix(corner, row_step, col_step), depth, count)


def enqueue_packing(context: CpuContext, packed: Buffer, weights: Buffer, layout: Layout, transposed: bool) -> None:
    items = panel_count(layout) * layout.taps
    context.for_ranges(items, _pack_panels, packed, weights, layout, transposed, nanoseconds=weights.size / 3)
