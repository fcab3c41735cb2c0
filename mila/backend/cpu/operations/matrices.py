"""How a product's operands lie in memory, and how they are packed for its inner loop."""

from typing import NamedTuple

from mila.backend.core import Buffer
from mila.backend.cpu.codegen.kernel import helper, subroutine
from mila.backend.cpu.codegen.pointers import Floats
from mila.backend.cpu.codegen.vectors import LANES, SQUARE, load, splat, store, transpose_square

BAND = 8
"""Rows that are read side by side, each of which the processor sees as a stream and fetches ahead."""


class Matrix(NamedTuple):
    """Element (i, j) is `data[i * row_step + j * col_step]`. One of the steps is 1."""

    data: Floats
    row_step: int
    col_step: int


class Panels(NamedTuple):
    """Row k of panel p starts at `data[k * row_step + p * panel_step]`, and is readable for all `LANES`."""

    data: Floats
    row_step: int
    panel_step: int


def matrix(buffer: Buffer, cols: int, transposed: bool = False) -> Matrix:
    """A buffer with rows of `cols` elements, or its transpose."""
    return Matrix(buffer, 1, cols) if transposed else Matrix(buffer, cols, 1)


@helper
def from_corner(matrix: Matrix, row: int, col: int) -> Matrix:
    return Matrix(matrix.data + (row * matrix.row_step + col * matrix.col_step), matrix.row_step, matrix.col_step)


@subroutine
def pack(packed: Floats, step: int, source: Matrix, rows: int, cols: int) -> None:
    """Copies a matrix into rows that are `step` apart, and fills each with zeros up to a multiple of `LANES`."""
    data, row_step, col_step = source
    if col_step == 1:
        for row in range(rows):
            for col in range(0, cols, LANES):
                store(packed, row * step + col, load(data, row * row_step + col, cols - col))
        return
    whole_rows, whole_cols = rows - rows % SQUARE, cols - cols % SQUARE
    if cols % LANES:
        for row in range(rows):
            store(packed, row * step + cols - cols % LANES, splat(0.0))
    for col in range(0, whole_cols, SQUARE):
        for row in range(0, whole_rows, SQUARE):
            transpose_square(packed + (row * step + col), step, data + (col * col_step + row), col_step)
    for col in range(cols):
        for row in range(whole_rows if col < whole_cols else 0, rows):
            packed[row * step + col] = data[col * col_step + row]


@subroutine
def pack_panels(packed: Floats, panel_step: int, source: Matrix, rows: int, cols: int) -> None:
    """Copies a matrix into panels whose rows follow each other. It reads in the order in which the source lies."""
    if source.col_step != 1:
        for col in range(0, cols, LANES):
            pack(packed + col // LANES * panel_step, LANES, from_corner(source, 0, col), rows, min(LANES, cols - col))
        return
    for top in range(0, rows, BAND):
        for col in range(0, cols, LANES):
            panel = packed + col // LANES * panel_step
            for row in range(top, min(top + BAND, rows)):
                store(panel, row * LANES, load(source.data, row * source.row_step + col, cols - col))
