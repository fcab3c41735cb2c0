"""Products with a matrix of codes, in integers: each row of the input is rounded to 16 bits, with a scale of its own.

A few rows meet the codes as those come from memory. More rows share a block of unpacked ones, in tiles.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from mila.backend.contracts.quantized import PANEL, Coding
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.core.operation import Range
from mila.backend.cpu.codegen.kernel import helper, kernel, subroutine
from mila.backend.cpu.codegen.pairs import LARGEST, SPAN, add_product, no_sums, store_as_pairs, subtract_pairs, summed
from mila.backend.cpu.codegen.pointers import Floats, Ints, Pointer, stack
from mila.backend.cpu.codegen.tiles import ROWS, Tile, filled, multiply_tiles, row_offsets
from mila.backend.cpu.codegen.vectors import (
    LANES,
    Vector,
    largest,
    load,
    select,
    splat,
    splat_word,
    store,
    to_floats,
    total,
)
from mila.backend.cpu.operations.gemm import FLOPS_PER_NANOSECOND, Target, bias_of, enqueue_product, finish, target_from
from mila.backend.cpu.operations.indexing import check
from mila.backend.cpu.operations.lookahead import prefetch_run
from mila.backend.cpu.operations.matrices import Matrix, matrix
from mila.backend.cpu.operations.widening import widened
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable.regions import sum_of_rows

_RUN = 128
"""So many products of pairs cannot overflow an int32."""
_THIN = 3
_BLOCK_ROWS = 32 * ROWS
_THIN_TOTALS, _TOTALS, _UNPACKED = _THIN * PANEL, _BLOCK_ROWS * SPAN, _RUN * SPAN
_AHEAD = 1024
"""How many words before their use codes are fetched."""
_BOTH = 0x10001
"""Puts a number into both halves of a word."""
_LEAST = 1e-30
"""A row whose values are all smaller is scaled as if one were this, so that its factor stays finite."""


@helper
def _four() -> int:
    return 4


@helper
def _eight() -> int:
    return 8


class _Coded(NamedTuple):
    """A matrix of codes. Lengths count pairs. A run lies within one group, and has at most `_RUN`."""

    words: Ints
    scales: Floats
    zeros: Pointer
    bits: Callable[[], int]
    """A function, so that it is known when the kernel is compiled."""
    columns: int
    length: int
    groups: int
    run: int
    runs_a_group: int


class _Rounded(NamedTuple):
    """The input: its rows as pairs, and the factor that undoes the scaling of each."""

    pairs: Ints
    factors: Floats
    rows: int


@helper
def _words_at(w: _Coded, col: int, pair: int) -> Ints:
    return w.words + ((col // PANEL * w.length + pair) // (16 // w.bits()) * PANEL + col % PANEL)


@helper
def _group_at(w: _Coded, col: int, group: int) -> int:
    return (col // PANEL * w.groups + group) * PANEL + col % PANEL


@helper
def _scales(w: _Coded, place: int) -> Vector:
    return load(w.scales, place) if w.zeros else 1.0 / load(w.scales, place)


@helper
def _zeros(w: _Coded, place: int) -> Vector:
    return (load(w.zeros, place) if w.zeros else splat_word(1 << w.bits() - 1)) * _BOTH


@helper
def _pairs(w: _Coded, words: Vector, number: int, zeros: Vector) -> Vector:
    """The pair of this number in each word, less the zeros."""
    return subtract_pairs((words >> (number * w.bits())) & (((1 << w.bits()) - 1) * _BOTH), zeros)


@helper
def _code(w: _Coded, words: Any, row: int) -> Any:
    """The code of this row of the matrix, from the word or the vector of words that holds it."""
    pair, half = row // 2 % (16 // w.bits()), row % 2
    return (words >> (pair * w.bits() + half * 16)) & ((1 << w.bits()) - 1)


@kernel
def _round_rows(rounded: _Rounded, x: Floats, depth: int, length: int, first: int, last: int) -> None:
    """A row that is not finite gets a factor of NaN."""
    for row in range(first, last):
        line, highest, poison = x + row * depth, splat(_LEAST), splat(0.0)
        for i in range(0, depth, LANES):
            values = abs(load(line, i, depth - i))
            highest, poison = select(values > highest, values, highest), poison + values * 0.0
        factor = largest(highest) / LARGEST
        rounded.factors[row] = factor + total(poison)
        for i in range(0, 2 * length, LANES):
            store_as_pairs(rounded.pairs, row * length + i // 2, load(line, i, depth - i) * (1 / factor))


@helper
def _write(target: Target, x: _Rounded, row: int, col: int, totals: Vector, columns: int) -> None:
    own = target_from(target, 0, col)
    finish(own, row, totals * x.factors[row] + bias_of(own, columns - col), columns - col)


@kernel
def _multiply_thin(target: Target, x: _Rounded, w: _Coded, first: int, last: int) -> None:
    """An item is a panel, so a task reads one run of memory."""
    totals, each = stack("float32", _THIN_TOTALS), 16 // w.bits()
    for left in range(first * PANEL, last * PANEL, PANEL):
        for i in range(0, x.rows * PANEL, LANES):
            store(totals, i, splat(0.0))
        place, runs_left = _group_at(w, left, 0), w.runs_a_group
        for start in range(0, w.length, w.run):
            codes, count = _words_at(w, left, start), min(w.run, w.length - start) // each
            for row in range(x.rows):
                for col in range(0, PANEL, LANES):
                    sums, zeros, pairs = no_sums(), _zeros(w, place + col), x.pairs + (row * w.length + start)
                    for i in range(count):
                        prefetch_run(codes + (i * PANEL + col + _AHEAD), LANES)
                        words = load(codes, i * PANEL + col)
                        for number in range(each):
                            sums = add_product(sums, pairs[i * each + number], _pairs(w, words, number, zeros))
                    _add_to(totals + (row * PANEL + col), sums, _scales(w, place + col))
            runs_left -= 1
            if not runs_left:
                place, runs_left = place + PANEL, w.runs_a_group
        for row in range(x.rows):
            for col in range(0, PANEL, LANES):
                _write(target, x, row, left + col, load(totals, row * PANEL + col), w.columns)


@helper
def _add_to(totals: Floats, sums: Vector, scales: Vector) -> None:
    store(totals, 0, load(totals, 0) + summed(sums) * scales)


@helper
def _add_tile(totals: Floats, tile: Tile, scales: Vector) -> None:
    for row in range(ROWS):
        _add_to(totals + row * SPAN, tile[row], scales)


@subroutine
def _unpack(pairs: Ints, scales: Floats, w: _Coded, col: int, start: int, count: int) -> None:
    """Rows of `SPAN`: one of `pairs` for each from `start` on, and one of `scales` for each run."""
    each = 16 // w.bits()
    for run, top in enumerate(range(0, count, w.run)):
        place = _group_at(w, col, (start + top) // w.run // w.runs_a_group)
        codes, zeros = _words_at(w, col, start + top), _zeros(w, place)
        store(scales, run * SPAN, _scales(w, place))
        for i in range(min(w.run, count - top) // each):
            words = load(codes, i * PANEL)
            for number in range(each):
                store(pairs, (top + i * each + number) * SPAN, _pairs(w, words, number, zeros))


@kernel
def _multiply_blocks(target: Target, x: _Rounded, w: _Coded, down: int, first: int, last: int) -> None:
    """An item is `SPAN` columns of one of `down` blocks of rows."""
    totals, pairs, scales = stack("float32", _TOTALS), stack("int32", _UNPACKED), stack("float32", _UNPACKED)
    height = (x.rows + down * ROWS - 1) // (down * ROWS) * ROWS
    for item in range(first, last):
        left, top = item // down * SPAN, item % down * height
        rows, width = min(height, x.rows - top), min(SPAN, w.columns - left)
        for i in range(0, height * SPAN, LANES):
            store(totals, i, splat(0.0))
        for start in range(0, w.length, _RUN):
            count = min(_RUN, w.length - start)
            for col in range(0, width, LANES):
                _unpack(pairs + col, scales + col, w, left + col, start, count)
            upcoming = (left, start + _RUN) if start + _RUN < w.length else (left + SPAN, 0)
            for row in range(0, rows, ROWS):
                _fetch_share(w, *upcoming, row, rows)
                inputs = Matrix(x.pairs + ((top + row) * w.length + start), w.length, 1)
                _multiply_tile(totals + row * SPAN, inputs, min(ROWS, rows - row), pairs, scales, count, w.run)
        for row in range(rows):
            for col in range(0, width, LANES):
                _write(target, x, top + row, left + col, load(totals, row * SPAN + col), w.columns)


@helper
def _fetch_share(w: _Coded, left: int, start: int, row: int, rows: int) -> None:
    """Each tile of rows fetches its part of the next block of codes."""
    words = _RUN * w.bits() // 16 * PANEL
    for col in range(left, left + SPAN, PANEL):
        prefetch_run(_words_at(w, col, start) + row * words // rows, ROWS * words // rows)


@subroutine
def _multiply_tile(totals: Floats, x: Matrix, rows: int, pairs: Ints, scales: Floats, count: int, run: int) -> None:
    offsets = row_offsets(rows, x.row_step)
    for start in range(0, count, run):
        operands = x.data + start, offsets, 1, pairs + start * SPAN, SPAN, min(run, count - start)
        left, right = multiply_tiles((filled(no_sums()), filled(no_sums())), LANES, *operands)
        _add_tile(totals, left, load(scales, 0))
        if SPAN > LANES:
            _add_tile(totals + LANES, right, load(scales, LANES))
        scales += SPAN


@kernel
def _decode(out: Floats, w: _Coded, depth: int, first: int, last: int) -> None:
    """out: (depth, panels * PANEL). An item is `LANES` columns."""
    stride = (w.columns + PANEL - 1) // PANEL * PANEL
    for col in range(first * LANES, last * LANES, LANES):
        for k in range(depth):
            place, words = _group_at(w, col, k // 2 // w.run // w.runs_a_group), load(_words_at(w, col, k // 2), 0)
            codes = _code(w, words, k)
            store(out, k * stride + col, to_floats(codes - (_zeros(w, place) >> 16)) * _scales(w, place))


@kernel
def _look_up(out: Floats, ids: Ints, w: _Coded, depth: int, columns: Range, first: int, last: int) -> None:
    length = 2 * w.run * w.runs_a_group
    for item in range(first, last):
        col = ids[item] if check(columns, ids[item]) else 0
        for group in range(w.groups):
            place = _group_at(w, col, group)
            zero, scale = w.zeros[place] if w.zeros else 1 << w.bits() - 1, w.scales[place]
            for k in range(group * length, min((group + 1) * length, depth)):
                code = _code(w, _words_at(w, col, k // 2)[0], k)
                out[item * depth + k] = (code - zero) * scale if w.zeros else (code - zero) / scale


def _coded(coding: Coding, codes: Buffer, scales: Buffer, zeros: Buffer | None) -> _Coded:
    words, group = codes.view(Spec((codes.size // 4,), "int32")), coding.group_length // 2
    run = _RUN if coding.groups == 1 else math.gcd(group, _RUN)
    parts = words, scales, zeros or codes.context.null("uint8"), _four if coding.bits == 4 else _eight
    return _Coded(*parts, coding.columns, coding.padded_depth // 2, coding.groups, run, ceil_div(group, run))


class _OnCodes(Operation[CpuContext]):
    @classmethod
    def supports(cls, context: CpuContext, *inputs: Any, **settings: Any) -> bool:
        return bool(settings["coding"].has_whole_steps) and settings.get("dtype") != "float64"


@register("scaled_linear", "cpu")
@widened
class ScaledLinear(_OnCodes):
    def build(
        self, x: Spec, codes: Spec, scales: Spec, zeros: Spec | None, bias: Spec | None, *, coding: Coding
    ) -> None:
        self.coding, self.rows = coding, x.size // coding.depth
        pairs = self.scratch((self.rows, coding.padded_depth // 2), "int32")
        self.rounded = _Rounded(pairs, self.scratch((self.rows,)), self.rows)
        if self.training:
            self.weights = self.scratch((coding.depth, coding.panels * PANEL))
            self.sum_rows = bias and sum_of_rows(self, self.rows, coding.columns)

    def forward(self, out: Buffer, x: Buffer) -> None:
        (*parts, bias), coding, rows = self.parameters, self.coding, self.rows
        w, size = _coded(coding, *parts), coding.depth * coding.columns
        self.context.for_ranges(rows, _round_rows, self.rounded, x, coding.depth, w.length, nanoseconds=x.size / 8)
        operands = Target(out, coding.columns, out.addend, bias, 0), self.rounded, w
        if rows <= _THIN:
            self.context.for_ranges(coding.panels, _multiply_thin, *operands, nanoseconds=rows * size / 32)
        else:
            down, cost = ceil_div(rows, _BLOCK_ROWS), (rows + ROWS) * size / FLOPS_PER_NANOSECOND
            items = down * ceil_div(coding.columns, SPAN)
            self.context.for_ranges(items, _multiply_blocks, *operands, down, nanoseconds=cost)

    def backward(self, dx: Buffer | None, dout: Buffer) -> None:
        (depth, columns, *_), weights = self.coding, self.weights
        if (dbias := self.gradients[3]) and self.sum_rows:
            self.sum_rows(dbias, dout)
        if dx:
            arguments = weights, _coded(self.coding, *self.parameters[:3]), depth
            self.context.for_ranges(weights.shape[1] // LANES, _decode, *arguments, nanoseconds=weights.size / 4)
            operands = matrix(dout, columns), matrix(weights, weights.shape[1], transposed=True)
            enqueue_product(self.context, dx, *operands, (self.rows, depth, columns))


@register("scaled_columns", "cpu")
class ScaledColumns(_OnCodes):
    def build(self, ids: Spec, *parts: Spec | None, coding: Coding, dtype: str, what: str, advice: str) -> None:
        self.coding, self.columns = coding, self.range_of(what, coding.columns, advice)

    def forward(self, out: Buffer, ids: Buffer, codes: Buffer, scales: Buffer, zeros: Buffer | None) -> None:
        arguments = out, ids, _coded(self.coding, codes, scales, zeros), self.coding.depth, self.columns
        self.context.for_ranges(ids.size, _look_up, *arguments, nanoseconds=2 * out.size)
