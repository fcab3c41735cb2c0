"""Argmax, sums of squares, running totals and sorting. No order of arithmetic depends on the number of threads."""

from typing import Any

from mila import dtypes
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.cpu.codegen.functions import ON_SCALARS
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats, Ints, Pointer, as_element, copy_elements, pointer_to
from mila.backend.cpu.codegen.vectors import LANES, load, splat, total
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable.regions import sum_of_rows

_RUN = 1 << 13
"""A longer sum is taken in runs, which spreads it over the threads and bounds its rounding error."""


@kernel
def _argmax(out: Ints, x: Pointer, length: int, inner: int, first: int, last: int) -> None:
    for item in range(first, last):
        line = x + (item // inner * length * inner + item % inner)
        best, place = line[0], 0
        for i in range(1, length):
            if best == best and not line[i * inner] <= best:
                best, place = line[i * inner], i
        out[item] = place


@register("argmax", "cpu")
class Argmax(Operation[CpuContext]):
    def build(self, x: Spec, *, axis: int) -> None:
        self.sizes = x.around(axis)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.context.for_ranges(out.size, _argmax, out, x, *self.sizes[1:], nanoseconds=x.size)


@kernel
def _sum_squares(partial: Floats, runs: Ints, first: int, last: int) -> None:
    """runs: (address, length) pairs"""
    for item in range(first, last):
        x, count, sums = pointer_to("float32", runs[2 * item]), runs[2 * item + 1], splat(0.0)
        for i in range(0, count, LANES):
            values = load(x, i, count - i)
            sums += values * values
        partial[item] = total(sums)


@register("sum_of_squares", "cpu")
class SumOfSquares(Operation[CpuContext]):
    def build(self, *tensors: Spec) -> None:
        assert all(x.dtype == "float32" for x in tensors)
        self.partial = self.scratch((sum(ceil_div(x.size or 1, _RUN) for x in tensors),))
        self.sum = sum_of_rows(self, self.partial.size, 1)

    def forward(self, out: Buffer, *tensors: Buffer) -> None:
        runs = [(x.address + 4 * i, min(_RUN, x.size - i)) for x in tensors for i in range(0, x.size or 1, _RUN)]
        cost = sum(x.size for x in tensors) / 8
        self.context.keep_alive(tensors)
        self.context.for_ranges(len(runs), _sum_squares, self.partial, self.context.table_of(runs), nanoseconds=cost)
        self.sum(out, self.partial)


@kernel
def _accumulate(
    combine: Any,
    out: Pointer,
    totals: Pointer,
    x: Pointer,
    neutral: int,
    length: int,
    inner: int,
    first: int,
    last: int,
) -> None:
    """Takes the lines `first` to `last` of (outer, length, inner). Neighbours in memory advance together."""
    while first < last:
        start, lines = first // inner * length * inner + first % inner, min(inner - first % inner, last - first)
        if lines == 1:
            running = as_element(x, neutral)
            for i in range(length):
                running = as_element(x, combine(running, x[start + i * inner]))
                out[start + i * inner] = running
        else:
            sums = totals + first
            for line in range(lines):
                sums[line] = neutral
            for i in range(length):
                results, values = out + start + i * inner, x + start + i * inner
                for line in range(lines):
                    sums[line] = combine(sums[line], values[line])
                    results[line] = sums[line]
        first += lines


class _Running(Operation[CpuContext]):
    function: str
    neutral: int

    def build(self, x: Spec, *, axis: int) -> None:
        outer, self.length, self.inner = x.around(axis)
        self.totals = self.scratch((outer * self.inner,), dtypes.accumulator(x.dtype))

    def forward(self, out: Buffer, x: Buffer) -> None:
        arguments = ON_SCALARS[self.function], out, self.totals, x, self.neutral, self.length, self.inner
        self.context.for_ranges(self.totals.size, _accumulate, *arguments, nanoseconds=x.size)


@register("cumsum", "cpu")
class Cumsum(_Running):
    function, neutral = "add", 0


@register("cumprod", "cpu")
class Cumprod(_Running):
    function, neutral = "multiply", 1


@helper
def _before(a: Any, b: Any) -> bool:
    return a < b or (a == a and b != b)  # type: ignore[no-any-return]


@kernel
def _merge_sort(out: Ints, spare: Ints, x: Pointer, length: int, first: int, last: int) -> None:
    for row in range(first, last):
        order, merged, keys = out + row * length, spare + row * length, x + row * length
        for i in range(length):
            order[i] = i
        width = 1
        while width < length:
            for start in range(0, length, 2 * width):
                left, middle, stop = start, min(start + width, length), min(start + 2 * width, length)
                right = middle
                for i in range(start, stop):
                    if left == middle or (right < stop and _before(keys[order[right]], keys[order[left]])):
                        merged[i], right = order[right], right + 1
                    else:
                        merged[i], left = order[left], left + 1
            copy_elements(order, merged, length)
            width *= 2


@register("argsort", "cpu")
class Argsort(Operation[CpuContext]):
    def build(self, x: Spec) -> None:
        self.spare = self.scratch(x.shape, "int32")

    def forward(self, out: Buffer, x: Buffer) -> None:
        rows, length, _ = x.around(-1)
        self.context.for_ranges(rows, _merge_sort, out, self.spare, x, length, nanoseconds=30 * x.size)
