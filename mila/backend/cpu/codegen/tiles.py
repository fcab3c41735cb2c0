"""The inner loop of every product: a tile of `ROWS` × `LANES` sums that stays in registers.

LLVM drops the sums that a caller does not use, so one loop serves a pair of tiles, a single one and a short one.
It counts down, which takes one instruction fewer than `range`.
"""

from typing import TypeAlias

from mila.backend.cpu.codegen.kernel import helper
from mila.backend.cpu.codegen.native import REGISTERS
from mila.backend.cpu.codegen.pairs import add_product
from mila.backend.cpu.codegen.pointers import Floats
from mila.backend.cpu.codegen.vectors import LANES, Vector, load

ROWS = 6
SHORT = 4
"""The fewest rows that keep the multipliers busy."""
SPAN = LANES * (REGISTERS // 16)
"""The columns to multiply at once. Two tiles fit into 32 registers, and share their reads of the left operand."""

Tile: TypeAlias = tuple[Vector, ...]
Tiles: TypeAlias = tuple[Tile, Tile]


@helper
def filled(row: Vector) -> Tile:
    return row, row, row, row, row, row


@helper
def row_offsets(height: int, step: int) -> tuple[int, ...]:
    """Where a tile's rows start in the left operand. Those beyond its `height` read the last one again."""
    last = height - 1
    return 0, min(1, last) * step, min(2, last) * step, min(3, last) * step, min(4, last) * step, last * step


@helper
def multiply_tile(
    tile: Tile, a: Floats, rows: tuple[int, ...], a_step: int, b: Floats, b_step: int, depth: int
) -> Tile:
    """Adds `a[rows[i] + k * a_step] * b[k * b_step :][:LANES]` to `tile[i]`, for each k up to `depth`."""
    return multiply_tiles((tile, tile), 0, a, rows, a_step, b, b_step, depth)[0]


@helper
def multiply_tiles(
    tiles: Tiles, gap: int, a: Floats, rows: tuple[int, ...], a_step: int, b: Floats, b_step: int, depth: int
) -> Tiles:
    """The same for two tiles, with `b` and `b + gap`. Going row by row leaves enough registers."""
    (c0, c1, c2, c3, c4, c5), (d0, d1, d2, d3, d4, d5) = tiles
    r0, r1, r2, r3, r4, r5 = rows
    while depth:
        left, right = load(b, 0), load(b, gap)
        c0, d0 = add_product(c0, a[r0], left), add_product(d0, a[r0], right)
        c1, d1 = add_product(c1, a[r1], left), add_product(d1, a[r1], right)
        c2, d2 = add_product(c2, a[r2], left), add_product(d2, a[r2], right)
        c3, d3 = add_product(c3, a[r3], left), add_product(d3, a[r3], right)
        c4, d4 = add_product(c4, a[r4], left), add_product(d4, a[r4], right)
        c5, d5 = add_product(c5, a[r5], left), add_product(d5, a[r5], right)
        a, b, depth = a + a_step, b + b_step, depth - 1
    return (c0, c1, c2, c3, c4, c5), (d0, d1, d2, d3, d4, d5)
