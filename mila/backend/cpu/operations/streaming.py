"""A row or two times a matrix that comes from memory, where reading it is all the work.

A core reads fastest in one unbroken run. So tasks share out the matrix's rows and not its columns, and a second phase
adds up what they found. The parts follow from the shape, so the threads do not change the result.
"""

from typing import NamedTuple

from mila.backend.core import Buffer, Operation, ceil_div
from mila.backend.cpu.codegen.kernel import kernel
from mila.backend.cpu.codegen.pointers import Floats, element_bytes
from mila.backend.cpu.codegen.vectors import LANES, load, splat, store
from mila.backend.cpu.operations.gemm import THIN, Target, bias_of, cut, finish, target_from
from mila.backend.cpu.operations.lookahead import prefetch_run
from mila.backend.cpu.runtime.context import CpuContext

_LEAST_SIZE = 1 << 19
_PART_DEPTH = 64
_STRETCH = 4096
"""The sums of so many columns stay in the first-level cache."""
_AHEAD_BYTES = 4096


class _Sizes(NamedTuple):
    rows: int
    cols: int
    depth: int
    parts: int
    stretches: int


@kernel
def _multiply_parts(sums: Floats, x: Floats, weight: Floats, sizes: _Sizes, first: int, last: int) -> None:
    """sums: (parts, rows, cols). An item is one part of one stretch of columns."""
    (rows, cols, depth, parts, stretches), ahead = sizes, _AHEAD_BYTES // element_bytes(weight)
    for item in range(first, last):
        top, count = cut(depth, 1, parts, item % parts)
        left, width = cut(cols, LANES, stretches, item // parts)
        for k in range(top, top + count):
            line = weight + (k * cols + left)
            for row in range(rows):
                own, factor = sums + ((item % parts * rows + row) * cols + left), x[row * depth + k]
                for col in range(0, width, LANES):
                    prefetch_run(line + (col + ahead if col + ahead < width else col + ahead + cols - width), LANES)
                    before = load(own, col, width - col) if k > top else splat(0.0)
                    store(own, col, before + factor * load(line, col, width - col), width - col)


@kernel
def _add_parts(target: Target, sums: Floats, sizes: _Sizes, first: int, last: int) -> None:
    rows, cols, _, parts, _ = sizes
    for col in range(first * LANES, last * LANES, LANES):
        own = target_from(target, 0, col)
        for row in range(rows):
            whole = bias_of(own, cols - col)
            for part in range(parts):
                whole += load(sums, (part * rows + row) * cols + col, cols - col)
            finish(own, row, whole, cols - col)


class Streamed:
    """(rows, depth) @ (depth, cols)."""

    @staticmethod
    def suits(rows: int, cols: int, depth: int) -> bool:
        return 0 < rows <= THIN and cols * depth >= _LEAST_SIZE and cols >= 4 * LANES and depth >= 2 * _PART_DEPTH

    def __init__(self, operation: Operation[CpuContext], rows: int, cols: int, depth: int) -> None:
        self._context = operation.context
        self._sizes = _Sizes(rows, cols, depth, depth // _PART_DEPTH, ceil_div(cols, _STRETCH))
        self._sums = operation.scratch((self._sizes.parts, rows, cols))

    def __call__(self, target: Target, x: Buffer, weight: Buffer) -> None:
        sums, sizes, run = self._sums, self._sizes, self._context.for_ranges
        run(sizes.parts * sizes.stretches, _multiply_parts, sums, x, weight, sizes, nanoseconds=weight.nbytes / 16)
        run(ceil_div(sizes.cols, LANES), _add_parts, target, sums, sizes, nanoseconds=sums.size / 8)
