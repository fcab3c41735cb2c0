"""Weights packed once for a whole call, as the panels that `multiply_tile` reads."""

from typing import NamedTuple

from mila.backend.core import Buffer, ceil_div
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats
from mila.backend.cpu.codegen.vectors import LANES
from mila.backend.cpu.operations.matrices import Matrix, from_corner, pack_panels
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
    return layout.groups * ceil_div(layout.width, LANES)


def packed_shape(layout: Layout) -> tuple[int, ...]:
    return panel_count(layout), layout.taps * layout.depth, LANES


@helper
def locate(layout: Layout, panel: int) -> tuple[int, int, int]:
    """A panel's group, its first column within the group, and how many columns it has."""
    group, number = divmod(panel, (layout.width + LANES - 1) // LANES)
    return group, number * LANES, min(LANES, layout.width - number * LANES)


@kernel
def _pack_weights(packed: Floats, weights: Floats, layout: Layout, transposed: int, first: int, last: int) -> None:
    """An item is `LANES` of the weights' rows, for one tap."""
    groups, taps, depth, width = layout
    rows, cols = (width, depth) if transposed else (depth, width)
    row_step, col_step = (1, groups * cols) if transposed else (groups * cols, 1)
    panel_step, panels = taps * depth * LANES, (width + LANES - 1) // LANES
    for item in range(first, last):
        tap, band = divmod(item, (rows + LANES - 1) // LANES)
        count = min(LANES, rows - band * LANES)
        top, left, height, length = (0, band * LANES, depth, count) if transposed else (band * LANES, 0, count, width)
        for group in range(groups):
            source = Matrix(weights + (tap * rows * groups + group) * cols, row_step, col_step)
            corner = packed + ((group * panels + left // LANES) * panel_step + (tap * depth + top) * LANES)
            pack_panels(corner, panel_step, from_corner(source, top, left), height, length)


def enqueue_packing(context: CpuContext, packed: Buffer, weights: Buffer, layout: Layout, transposed: bool) -> None:
    items = layout.taps * ceil_div(layout.width if transposed else layout.depth, LANES)
    context.for_ranges(items, _pack_weights, packed, weights, layout, transposed, nanoseconds=weights.size / 3)
