"""The kernels of a convolution: register-tiled products whose left operand is read straight from the image.

Each comes with two inner loops. In the dense one, every channel of a group meets every filter. In the channelwise one,
for depthwise convolutions, a vector of channels meets its own filters.
"""

from typing import Any, NamedTuple

from mila.backend.cpu.gemm import ROWS, Tile, multiply_tile
from mila.backend.cpu.kernel import helper, kernel
from mila.backend.cpu.pointers import Floats, Ints, stack
from mila.backend.cpu.structured.panels import Layout, locate
from mila.backend.cpu.structured.stencils import BLOCK, Block, Stencil, run_of, visit_blocks
from mila.backend.cpu.vectors import LANES, Vector, load, select, splat, store

_PACKED_BLOCK = BLOCK * LANES


class Split(NamedTuple):
    """An item is one of `parts` of the pixels, for one of `across` ranges of the panels."""

    parts: int
    across: int
    panels: int


class Correlation(NamedTuple):
    """`target = relu?(source ⋆ weights + bias + addend)`, with packed weights."""

    target: Floats
    source: Floats
    weights: Floats
    bias: Floats
    addend: Floats
    relu: int
    layout: Layout
    channelwise: int


class WeightGradient(NamedTuple):
    """`partials` is (parts, panels, taps · depth + 1, LANES). The last row of each panel is for the bias."""

    partials: Floats
    dtarget: Floats
    source: Floats
    layout: Layout
    channelwise: int


@helper
def _share(split: Split, item: int) -> tuple[int, int, int]:
    """An item's part, and its range of panels."""
    number, part = divmod(item, split.parts)
    return part, number * split.panels // split.across, (number + 1) * split.panels // split.across


@helper
def _channelwise_tile(tile: Tile, x: Floats, rows: tuple[int, ...], w: Vector, count: int) -> Tile:
    return (
        tile[0] + w * load(x, rows[0], count),
        tile[1] + w * load(x, rows[1], count),
        tile[2] + w * load(x, rows[2], count),
        tile[3] + w * load(x, rows[3], count),
        tile[4] + w * load(x, rows[4], count),
        tile[5] + w * load(x, rows[5], count),
    )


@helper
def _correlate_block(arguments: Any, block: Block) -> None:
    job, start, stop = arguments
    _, taps, depth, width = job.layout
    for panel in range(start, stop):
        group, col, count = locate(job.layout, panel)
        source, weights = job.source + group * depth, job.weights + panel * taps * depth * LANES
        left = group * width + col
        for top in range(0, block.pixels, ROWS):
            at, bias = block.sources + top, load(job.bias, left, count) if job.bias else splat(0.0)
            rows, tile = (at[0], at[1], at[2], at[3], at[4], at[5]), (bias, bias, bias, bias, bias, bias)
            for number in range(block.run_count):
                shift, tap, length = run_of(block, number)
                x, w = source + shift, weights + tap * depth * LANES
                if job.channelwise:
                    tile = _channelwise_tile(tile, x + col, rows, load(w, 0), count)
                else:
                    tile = multiply_tile(tile, x, rows, 1, w, LANES, length * depth)
            for row in range(ROWS):
                if top + row < block.pixels:
                    place, sums = block.targets[top + row] + left, tile[row]
                    if job.addend:
                        sums += load(job.addend, place, count)
                    store(job.target, place, select(sums < 0.0, 0.0, sums) if job.relu else sums, count)


@kernel
def correlate(job: Correlation, stencil: Stencil, split: Split, first: int, last: int) -> None:
    for item in range(first, last):
        part, start, stop = _share(split, item)
        visit_blocks(_correlate_block, (job, start, stop), stencil, part, split.parts)


@helper
def _dense_sums(sums: Floats, x: Floats, places: Ints, dy: Floats, pixels: int, depth: int) -> None:
    """`sums[i] += x[places[k] + i] * dy[k]`, for each k up to `pixels` and each i up to `depth`."""
    for top in range(0, depth, ROWS):
        last, zero = min(depth - top, ROWS) - 1, splat(0.0)
        rows = 0, min(1, last), min(2, last), min(3, last), min(4, last), last
        tile: Tile = zero, zero, zero, zero, zero, zero
        for k in range(pixels):
            tile = multiply_tile(tile, x + (top + places[k]), rows, 0, dy + k * LANES, 0, 1)
        for row in range(ROWS):
            if row <= last:
                store(sums, (top + row) * LANES, load(sums, (top + row) * LANES) + tile[row])


@helper
def _channelwise_sums(sums: Floats, x: Floats, places: Ints, dy: Floats, pixels: int, count: int) -> None:
    total = splat(0.0)
    for k in range(pixels):
        total += load(x, places[k], count) * load(dy, k * LANES)
    store(sums, 0, load(sums, 0) + total)


@helper
def _sum_block(arguments: Any, block: Block) -> None:
    job, partials, start, stop = arguments
    _, taps, depth, width = job.layout
    dy = stack("float32", _PACKED_BLOCK)
    for panel in range(start, stop):
        group, col, count = locate(job.layout, panel)
        sums, dbias = partials + panel * (taps * depth + 1) * LANES, splat(0.0)
        for k in range(block.pixels):
            gradient = load(job.dtarget, block.targets[k] + group * width + col, count)
            store(dy, k * LANES, gradient)
            dbias += gradient
        store(sums, taps * depth * LANES, load(sums, taps * depth * LANES) + dbias)
        for number in range(block.run_count):
            shift, tap, length = run_of(block, number)
            own, x = sums + tap * depth * LANES, job.source + (group * depth + shift)
            if job.channelwise:
                _channelwise_sums(own, x + col, block.sources, dy, block.pixels, count)
            else:
                _dense_sums(own, x, block.sources, dy, block.pixels, length * depth)


@kernel
def sum_weight_gradient(job: WeightGradient, stencil: Stencil, split: Split, first: int, last: int) -> None:
    panel_size = (job.layout.taps * job.layout.depth + 1) * LANES
    for item in range(first, last):
        part, start, stop = _share(split, item)
        partials = job.partials + part * split.panels * panel_size
        for i in range(start * panel_size, stop * panel_size, LANES):
            store(partials, i, splat(0.0))
        visit_blocks(_sum_block, (job, partials, start, stop), stencil, part, split.parts)


@kernel
def join_weight_gradient(
    gradients: tuple[Floats, ...], partials: Floats, layout: Layout, split: Split, first: int, last: int
) -> None:
    """`gradients` are the kernel's and its addend, then the bias's and its addend. An item is a row of `partials`."""
    groups, taps, depth, width = layout
    for row in range(first, last):
        out, addend, start = (*gradients[:2], row * groups * width) if row < taps * depth else (*gradients[2:], 0)
        for panel in range(split.panels if out else 0):
            group, col, count = locate(layout, panel)
            place = start + group * width + col
            total = load(addend, place, count) if addend else splat(0.0)
            for part in range(split.parts):
                total += load(partials, ((part * split.panels + panel) * (taps * depth + 1) + row) * LANES)
            store(out, place, total, count)
