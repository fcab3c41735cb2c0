"""The float32 matrix product, for kernels to call and for operations to enqueue.

A block of the right operand is packed into panels, `LANES` columns wide, which stay in the second-level cache. A few
rows of the left operand then meet all of them. Those are read from where they lie, unless they are transposed. What
is packed next is fetched meanwhile.
"""

from typing import Any, NamedTuple

from mila.backend.core import Buffer, ceil_div
from mila.backend.cpu.codegen.kernel import helper, kernel, subroutine
from mila.backend.cpu.codegen.pointers import Floats, pointer_to, stack
from mila.backend.cpu.codegen.tiles import ROWS, SHORT, SPAN, Tile, filled, multiply_tile, multiply_tiles, row_offsets
from mila.backend.cpu.codegen.vectors import LANES, Vector, load, select, splat, store, total
from mila.backend.cpu.operations.lookahead import LINE, LOOKAHEAD, Lookahead, emptied, expect, fetch_some, prefetch_run
from mila.backend.cpu.operations.matrices import BAND, Matrix, Panels, from_corner, pack, pack_panels
from mila.backend.cpu.runtime.context import CpuContext

DEPTH = 256
"""Rows of a panel."""
_BLOCK = 192 * DEPTH
"""Elements of the right operand that are packed at once, before they are rounded up to whole panels."""
_PACKED = _BLOCK + SPAN * DEPTH
_BLOCK_ROWS = 64 * ROWS
"""The most rows of a task. They repay its packing."""
_STRIP_ROWS, _STRIP_STEP = 8 * ROWS, DEPTH + LINE
"""Of a transposed left operand, packed at once. Rows that are a power of two apart would evict each other."""
_STRIP = _STRIP_ROWS * _STRIP_STEP
THIN = 2
"""With up to this many rows, reading the right operand is all the work, so it is not packed."""
_THIN_COLS = DEPTH * LANES
_THIN_DEPTH, _RUN, _RUN_COLS = 1 << 14, 1 << 16, 64
"""A sum that grows term by term drifts. So a thin product is no deeper than the first, and others add up whole runs."""
_PARTIAL = _BLOCK_ROWS * _RUN_COLS
_NEXT_STRIP, _NEXT_BLOCK = range(2)
_FETCH_SHARE = 8
"""A tile fetches one element ahead for so many that it reads from its panels."""
FLOPS_PER_NANOSECOND = 5 * LANES


class Target(NamedTuple):
    """Where a product goes: `out = relu?(product + addend + bias)`. The addend has the layout of `out`."""

    out: Floats
    row_step: int
    addend: Floats
    bias: Floats
    relu: int


@helper
def plain_target(out: Floats, row_step: int, accumulate: bool) -> Target:
    null = pointer_to("float32", 0)
    return Target(out, row_step, out if accumulate else null, null, 0)


@helper
def target_from(target: Target, row: int, col: int) -> Target:
    out, step, addend, bias, relu = target
    offset = row * step + col
    return Target(out + offset, step, addend + offset if addend else addend, bias + col if bias else bias, relu)


@helper
def finish(target: Target, row: int, sums: Vector, cols: int) -> None:
    if target.addend:
        sums += load(target.addend, row * target.row_step, cols)
    store(target.out, row * target.row_step, select(sums < 0.0, 0.0, sums) if target.relu else sums, cols)


@helper
def _finish_tile(target: Target, tile: Tile, rows: int, cols: int) -> None:
    for row in range(len(tile)):
        if row < rows:
            finish(target, row, tile[row], cols)


@helper
def bias_of(target: Target, cols: int) -> Vector:
    return load(target.bias, 0, cols) if target.bias else splat(0.0)


@helper
def _biased(target: Target, cols: int) -> Tile:
    return filled(bias_of(target, cols))


@subroutine
def multiply_packed(target: Target, a: Matrix, b: Panels, rows: int, cols: int, depth: int, ahead: Lookahead) -> None:
    """(rows, depth) @ (depth, cols). Rows that would leave a tile half empty go into short tiles."""
    for col in range(0, cols, SPAN):
        top, panel, count = 0, b.data + col // LANES * b.panel_step, cols - col
        while top < rows:
            height = min(rows - top, SHORT if ROWS < rows - top <= 2 * SHORT else ROWS)
            offsets = row_offsets(height, a.row_step)
            operands = a.data + top * a.row_step, offsets, a.col_step, panel, b.row_step, depth
            left, right = target_from(target, top, col), target_from(target, top, col + LANES)
            for row in range(ROWS):
                prefetch_run(left.out + row * left.row_step, SPAN)
            fetch_some(ahead, depth * SPAN // _FETCH_SHARE)
            if SPAN == LANES or count <= LANES:
                if height <= SHORT:
                    _finish_tile(left, multiply_tile(_biased(left, count), *operands)[:SHORT], height, count)
                else:
                    _finish_tile(left, multiply_tile(_biased(left, count), *operands), height, count)
            else:
                tiles = _biased(left, count), _biased(right, count - LANES)
                if height <= SHORT:
                    tiles = multiply_tiles(tiles, b.panel_step, *operands)
                    _finish_tile(left, tiles[0][:SHORT], height, count)
                    _finish_tile(right, tiles[1][:SHORT], height, count - LANES)
                else:
                    tiles = multiply_tiles(tiles, b.panel_step, *operands)
                    _finish_tile(left, tiles[0], height, count)
                    _finish_tile(right, tiles[1], height, count - LANES)
            top += height


@helper
def cut(length: int, unit: int, parts: int, part: int) -> tuple[int, int]:
    units = (length + unit - 1) // unit
    start = part * units // parts * unit
    return start, min((part + 1) * units // parts * unit, length) - start


@subroutine
def _multiply_rows(target: Target, a: Matrix, b: Panels, rows: int, cols: int, depth: int, ahead: Lookahead) -> None:
    """`multiply_packed`, for panels that outgrow the first-level cache: one tile's rows at a time."""
    top = 0
    while top < rows:
        height = rows - top if rows - top <= 2 * SHORT else ROWS
        if a.col_step == 1:
            for row in range(top + height, min(top + height + ROWS, rows)):
                prefetch_run(a.data + row * a.row_step, depth)
        multiply_packed(target_from(target, top, 0), from_corner(a, top, 0), b, height, cols, depth, ahead)
        top += height


@subroutine
def _multiply_block(target: Target, a: Matrix, b: Matrix, rows: int, cols: int, depth: int, ahead: Lookahead) -> None:
    panels = Panels(stack("float32", _PACKED), LANES, depth * LANES)
    pack_panels(panels.data, panels.panel_step, b, depth, cols)
    if a.col_step == 1 or cols <= SPAN:
        _multiply_rows(target, a, panels, rows, cols, depth, ahead)
        return
    strip = Matrix(stack("float32", _STRIP), _STRIP_STEP, 1)
    for top in range(0, rows, _STRIP_ROWS):
        height = min(_STRIP_ROWS, rows - top)
        pack(strip.data, _STRIP_STEP, from_corner(a, top, 0), height, depth)
        row, col = (top + height, 0) if top + height < rows else (0, depth)
        expect(ahead, _NEXT_STRIP, from_corner(a, row, col), min(_STRIP_ROWS, rows - row), depth)
        _multiply_rows(target_from(target, top, 0), strip, panels, height, cols, depth, ahead)


@subroutine
def _multiply(target: Target, a: Matrix, b: Matrix, rows: int, cols: int, depth: int) -> None:
    """(rows, depth) @ (depth, cols), on this thread."""
    passes, null = max(1, (depth + DEPTH - 1) // DEPTH), pointer_to("float32", 0)
    deepest, spans = (depth + passes - 1) // passes, (cols + SPAN - 1) // SPAN
    blocks = max(1, (spans * SPAN * deepest + _BLOCK - 1) // _BLOCK)
    ahead = emptied(stack("int64", LOOKAHEAD))
    for block in range(blocks):
        left, width = cut(cols, SPAN, blocks, block)
        out, step, addend, bias, relu = target_from(target, 0, left)
        for number in range(passes):
            start, count = cut(depth, 1, passes, number)
            part = Target(out, step, addend, bias, relu if number == passes - 1 else 0)
            row, col = (start + count, left) if number < passes - 1 else (0, left + width)
            expect(ahead, _NEXT_BLOCK, from_corner(b, row, col), count, min(width, cols - col))
            _multiply_block(part, from_corner(a, 0, start), from_corner(b, start, left), rows, width, count, ahead)
            addend, bias = out, null


@subroutine
def _multiply_in_runs(target: Target, a: Matrix, b: Matrix, rows: int, cols: int, depth: int) -> None:
    """`_multiply`, for a depth of more than a run, and up to `_BLOCK_ROWS` rows."""
    partial, null = stack("float32", _PARTIAL), pointer_to("float32", 0)
    for left in range(0, cols, _RUN_COLS):
        width = min(_RUN_COLS, cols - left)
        for start in range(0, depth, _RUN):
            count, bias = min(_RUN, depth - start), null if start else target_from(target, 0, left).bias
            operands = from_corner(a, 0, start), from_corner(b, start, left)
            _multiply(Target(partial, _RUN_COLS, null, bias, 0), *operands, rows, width, count)
            relu = target.relu if start + count == depth else 0
            whole = Target(target.out, target.row_step, target.out if start else target.addend, null, relu)
            for col in range(0, width, LANES):
                for row in range(rows):
                    finish(target_from(whole, 0, left + col), row, load(partial, row * _RUN_COLS + col), width - col)


class _Split(NamedTuple):
    """The sizes of a product, and into how many blocks its rows and columns are cut."""

    rows: int
    cols: int
    depth: int
    down: int
    across: int


@kernel
def _multiply_blocks(multiply: Any, target: Target, a: Matrix, b: Matrix, split: _Split, first: int, last: int) -> None:
    """An item is one block of one product in a batch."""
    for item in range(first, last):
        batch, block = divmod(item, split.down * split.across)
        top, rows = cut(split.rows, ROWS, split.down, block // split.across)
        left, cols = cut(split.cols, SPAN, split.across, block % split.across)
        own_a = Matrix(a.data + batch * split.rows * split.depth, a.row_step, a.col_step)
        own_b = Matrix(b.data + batch * split.depth * split.cols, b.row_step, b.col_step)
        block_target = target_from(target, batch * split.rows + top, left)
        multiply(block_target, from_corner(own_a, top, 0), from_corner(own_b, 0, left), rows, cols, split.depth)


@kernel
def _multiply_thin(target: Target, a: Matrix, b: Matrix, split: _Split, first: int, last: int) -> None:
    """An item is a stretch of columns. The right operand is read in the order in which it lies."""
    sums, depth = stack("float32", _THIN_COLS), split.depth
    for item in range(first, last):
        left, cols = cut(split.cols, LANES, split.across, item)
        right = from_corner(b, 0, left).data
        for row in range(split.rows):
            x = a.data + row * a.row_step
            if b.col_step == 1:
                add_scaled_rows(sums, x, right, b.row_step, depth, cols)
            else:
                dot_rows(sums, x, right, b.col_step, depth, cols)
            for col in range(0, cols, LANES):
                own = target_from(target, 0, left + col)
                finish(own, row, load(sums, col) + bias_of(own, cols - col), cols - col)


@helper
def add_scaled_rows(sums: Floats, x: Floats, rows: Floats, step: int, count: int, length: int) -> None:
    for top in range(0, max(count, 1), BAND):
        for col in range(0, length, LANES):
            partial = load(sums, col) if top else splat(0.0)
            for k in range(top, min(top + BAND, count)):
                prefetch_run(rows + ((k + BAND) * step + col), LANES)
                partial += x[k] * load(rows, k * step + col, length - col)
            store(sums, col, partial)


@helper
def dot_rows(sums: Floats, x: Floats, rows: Floats, step: int, length: int, count: int) -> None:
    for row in range(count):
        partial = splat(0.0)
        for k in range(0, length, LANES):
            prefetch_run(rows + ((row + 2) * step + k), LANES)
            partial += load(x, k, length - k) * load(rows, row * step + k, length - k)
        sums[row] = total(partial)


def enqueue_product(
    context: CpuContext,
    out: Buffer,
    a: Matrix,
    b: Matrix,
    sizes: tuple[int, int, int],
    *,
    batch: int = 1,
    bias: Buffer | None = None,
    relu: bool = False,
) -> None:
    """`out = relu?(a @ b + out.addend + bias)`, for `sizes` (rows, cols, depth). Threads do not change the result."""
    rows, cols, depth = sizes
    target = Target(out, cols, out.addend, bias, relu)
    tiles, panels = ceil_div(rows, ROWS), ceil_div(cols, LANES)
    if rows <= THIN and batch == 1 and a.col_step == 1 and depth <= _THIN_DEPTH:
        cost = rows * cols * depth / 8
        across = min(panels, max(min(context.tasks_for(cost), context.threads), ceil_div(cols, _THIN_COLS)))
        context.for_ranges(across, _multiply_thin, target, a, b, _Split(*sizes, 1, across), nanoseconds=cost)
        return
    cost = 2 * batch * (tiles + 1) * ROWS * panels * LANES * depth / FLOPS_PER_NANOSECOND
    spans, wanted = ceil_div(cols, SPAN), min(context.tasks_for(cost), context.threads)
    down, across = ceil_div(rows, _BLOCK_ROWS), 1
    while (blocks := batch * down * across) % wanted and blocks < 8 * wanted and (down < tiles or across < spans):
        if across == spans or (down < tiles and 2 * rows * across >= cols * down):
            down += 1
        else:
            across += 1
    arguments = _multiply if depth <= _RUN else _multiply_in_runs, target, a, b, _Split(*sizes, down, across)
    context.for_ranges(batch * down * across, _multiply_blocks, *arguments, nanoseconds=cost)
