"""Argmax, sums of squares, running totals and sorting."""

from itertools import count, takewhile

from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import BLOCK, WARP, power_of_two

_SQUARES_RUN = 1 << 14
_SORTED_RUN, _MERGED_RUNS = 256, 8


def _threads_for_line(length: int, inner: int, items: int) -> int:
    """How many threads share a line. Neighbouring threads should read neighbouring elements."""
    if length <= 8 or (inner >= WARP // 2 and (length <= 256 or items >= 1 << 13)):
        return 1
    if length <= 256:
        return WARP
    return BLOCK if length <= 1 << 13 or items > 256 else 1024


@register("argmax", "cuda")
class Argmax(Operation[CudaContext]):
    def build(self, x: Spec, *, axis: int) -> None:
        outer, self.length, self.inner = x.around(axis)
        self.threads = _threads_for_line(self.length, self.inner, outer * self.inner)
        self.kernel = self.context.kernel("reductions.cu", "argmax", x.dtype, self.threads)

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.kernel.for_each(out.size, out, x, self.length, self.inner, threads=self.threads)


@register("sum_of_squares", "cuda")
class SumOfSquares(Operation[CudaContext]):
    def build(self, *tensors: Spec) -> None:
        assert all(x.dtype == "float32" for x in tensors)
        self.partial = self.scratch((sum(ceil_div(x.size or 1, _SQUARES_RUN) for x in tensors),))
        self.kernel = self.context.kernel("reductions.cu", "sum_of_squares")

    def forward(self, out: Buffer, *tensors: Buffer) -> None:
        run = _SQUARES_RUN
        runs = [(x.address + 4 * i, min(run, x.size - i)) for x in tensors for i in range(0, x.size or 1, run)]
        counters = self.context.queue.current.counters
        self.kernel(len(runs), BLOCK, out, self.partial, counters, self.context.table_of(runs))


@register("cumsum", "cuda")
class Cumsum(Operation[CudaContext]):
    def build(self, x: Spec, *, axis: int) -> None:
        self.sizes = x.around(axis)
        self.kernel = self.context.kernel("reductions.cu", "cumsum", x.dtype)

    def forward(self, out: Buffer, x: Buffer) -> None:
        outer, length, inner = self.sizes
        lines = power_of_two(inner, 1, WARP)
        stretches = power_of_two(length // 16, WARP // lines, 1024 // lines)
        self.kernel(ceil_div(outer * inner, lines), (lines, stretches), out, x, length, inner, outer * inner)


@register("cumprod", "cuda")
class Cumprod(Operation[CudaContext]):
    def build(self, x: Spec, *, axis: int) -> None:
        self.sizes = x.around(axis)
        self.kernel = self.context.kernel("reductions.cu", "cumprod", x.dtype)

    def forward(self, out: Buffer, x: Buffer) -> None:
        outer, length, inner = self.sizes
        self.kernel.for_each(outer * inner, out, x, length, inner)


class Sort:
    """Sorts each row of `length` elements, stably. Gives the sorted keys, which lie in scratch space."""

    def __init__(self, operation: Operation[CudaContext], x: Spec, length: int) -> None:
        self.context, self.length = operation.context, length
        lengths = (_SORTED_RUN * _MERGED_RUNS**merges for merges in count())
        self.runs = list(takewhile(lambda run: run < length, lengths))
        """How long the sorted runs are before each merge."""
        self.keys = [operation.scratch(x.shape, x.dtype) for _ in range(2)]
        self.spare_order = operation.scratch(x.shape, "int32")

    def __call__(self, order: Buffer, x: Buffer) -> Buffer:
        sides = [(self.keys[0], order), (self.keys[1], self.spare_order)]
        if len(self.runs) % 2:  # Each merge changes sides, and the last must end in `order`.
            sides.reverse()
        blocks = x.size // self.length * ceil_div(self.length, _SORTED_RUN)
        self.context.kernel("reductions.cu", "sort_runs", x.dtype)(blocks, _SORTED_RUN, *sides[0], x, self.length)
        for run in self.runs:
            sides.reverse()
            merge = self.context.kernel("reductions.cu", "merge_runs", x.dtype)
            merge.for_each(x.size * _MERGED_RUNS, *sides[0], *sides[1], self.length, run)
        return self.keys[0]


@register("argsort", "cuda")
class Argsort(Operation[CudaContext]):
    def build(self, x: Spec) -> None:
        self.sort = Sort(self, x, x.shape[-1])

    def forward(self, out: Buffer, x: Buffer) -> None:
        self.sort(out, x)
