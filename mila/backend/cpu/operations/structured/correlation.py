"""The kernels of a convolution: register-tiled products whose left operand is read straight from the image.

Each comes with two inner loops. In the dense one, every channel of a group meets every filter. In the channelwise one,
for depthwise convolutions, a vector of channels meets its own filters.
"""

from typing import Any, NamedTuple

from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats, Ints, stack
from mila.backend.cpu.codegen.tiles import ROWS, SPAN, Tile, filled, multiply_tile, multiply_tiles
from mila.backend.cpu.codegen.vectors import LANES, Vector, load, select, splat, store
from mila.backend.cpu.operations.structured.panels import Layout, locate
from mila.backend.cpu.operations.structured.stencils import BLOCK, Block, Stencil, run_of, visit_blocks

_PACKED_BLOCK = BLOCK * SPAN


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
def _has_twin(job: Any, panel: int, stop: int) -> bool:
    """Whether the next panel can be multiplied together with this one."""
    in_one_group = locate(job.layout, panel)[1] + LANES < job.layout.width
    return SPAN > LANES and not job.channelwise and panel + 1 < stop and in_one_group


@helper
def _write_pixels(job: Correlation, block: Block, top: int, panel: int, tile: Tile) -> None:
    group, col, count = locate(job.layout, panel)
    left = group * job.layout.width + col
    bias = load(job.bias, left, count) if job.bias else splat(0.0)
    for row in range(ROWS):
        if top + row < block.pixels:
            place, sums = block.targets[top + row] + left, tile[row] + bias
            if job.addend:
                sums += load(job.addend, place, count)
            store(job.target, place, select(sums < 0.0, 0.0, sums) if job.relu else sums, count)


@helper
def _correlate_block(arguments: Any, block: Block) -> None:
    job, panel, stop = arguments
    _, taps, depth, _ = job.layout
    zeros, panel_size = filled(splat(0.0)), taps * depth * LANES
    while panel < stop:
        (group, col, count), has_twin = locate(job.layout, panel), _has_twin(job, panel, stop)
        source, weights = job.source + group * depth, job.weights + panel * panel_size
        for top in range(0, block.pixels, ROWS):
            at = block.sources + top
            rows, tile, twin = (at[0], at[1], at[2], at[3], at[4], at[5]), zeros, zeros
            for number in range(block.run_count):
                shift, tap, length = run_of(block, number)
                x, w = source + shift, weights + tap * depth * LANES
                if has_twin:
                    tile, twin = multiply_tiles((tile, twin), panel_size, x, rows, 1, w, LANES, length * depth)
                elif job.channelwise:
                    tile = _channelwise_tile(tile, x + col, rows, load(w, 0), count)
                else:
                    tile = multiply_tile(tile, x, rows, 1, w, LANES, length * depth)
            _write_pixels(job, block, top, panel, tile)
            if has_twin:
                _write_pixels(job, block, top, panel + 1, twin)
        panel += 1 + has_twin


@kernel
def correlate(job: Correlation, stencil: Stencil, split: Split, first: int, last: int) -> None:
    for item in range(first, last):
        part, start, stop = _share(split, item)
        visit_blocks(_correlate_block, (job, start, stop), stencil, part, split.parts)


@helper
def _add_rows(sums: Floats, tile: Tile, rows: int) -> None:
    for row in range(ROWS):
        if row < rows:
            store(sums, row * LANES, load(sums, row * LANES) + tile[row])


@helper
def _dense_sums(sums: Floats, gap: int, x: Floats, places: Ints, dy: Floats, pixels: int, depth: int) -> None:
    """`sums[i] += x[places[k] + i] * dy[k]`, for each k up to `pixels` and each i up to `depth`.

    With a `gap`, the sums of the twin panel lie so much further on.
    """
    zeros = filled(splat(0.0))
    for top in range(0, depth, ROWS):
        last, tile, twin = min(depth - top, ROWS) - 1, zeros, zeros
        rows = 0, min(1, last), min(2, last), min(3, last), min(4, last), last
        if gap:
            for k in range(pixels):
                tile, twin = multiply_tiles((tile, twin), LANES, x + (top + places[k]), rows, 0, dy + k * SPAN, 0, 1)
            _add_rows(sums + (gap + top * LANES), twin, last + 1)
        else:
            for k in range(pixels):
                tile = multiply_tile(tile, x + (top + places[k]), rows, 0, dy + k * SPAN, 0, 1)
        _add_rows(sums + top * LANES, tile, last + 1)


@helper
def _channelwise_sums(sums: Floats, x: Floats, places: Ints, dy: Floats, pixels: int, count: int) -> None:
    total = splat(0.0)
    for k in range(pixels):
        total += load(x, places[k], count) * load(dy, k * SPAN)
    store(sums, 0, load(sums, 0) + total)


@helper
def _gather_gradients(dy: Floats, dbias: Floats, job: WeightGradient, block: Block, panel: int) -> None:
    (group, col, count), total = locate(job.layout, panel), splat(0.0)
    for k in range(block.pixels):
        gradient = load(job.dtarget, block.targets[k] + group * job.layout.width + col, count)
        store(dy, k * SPAN, gradient)
        total += gradient
    store(dbias, 0, load(dbias, 0) + total)


@helper
def _sum_block(arguments: Any, block: Block) -> None:
    job, partials, panel, stop = arguments
    _, taps, depth, _ = job.layout
    dy, panel_size = stack("float32", _PACKED_BLOCK), (taps * depth + 1) * LANES
    while panel < stop:
        (group, col, count), has_twin = locate(job.layout, panel), _has_twin(job, panel, stop)
        sums = partials + panel * panel_size
        for i in range(1 + has_twin):
            _gather_gradients(dy + i * LANES, sums + ((i + 1) * panel_size - LANES), job, block, panel + i)
        for number in range(block.run_count):
            shift, tap, length = run_of(block, number)
            own, x = sums + tap * depth * LANES, job.source + (group * depth + shift)
            if job.channelwise:
                _channelwise_sums(own, x + col, block.sources, dy, block.pixels, count)
            else:
                _dense_sums(own, has_twin * panel_size, x, block.sources, dy, block.pixels, length * depth)
        panel += 1 + has_twin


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
