"""Reductions, running sums and sorting."""

from typing import Any

from mila import dtypes
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import BLOCK, WARP, Kernel, pack_width, power_of_two

_COLUMN_BLOCK = 512
_SQUARES_RUN = 1 << 14
_SORTED_RUN, _MERGED_RUNS = 256, 8


def gradient(buffer: Buffer | None) -> tuple[Any, Any]:
    """The `Gradient` of columns.cuh."""
    return buffer, buffer and buffer.addend


class Columns:
    """The launch of a kernel that calls `sum_columns` on a matrix (rows, cols) of the dtype of `x`."""

    def __init__(self, operation: Operation[CudaContext], x: Spec, rows: int, cols: int, sums: int = 1) -> None:
        self.context, self.rows, self.cols = operation.context, rows, cols
        self.width = pack_width(x, cols)
        packs = cols // self.width
        across = power_of_two(packs, 1, 8 if self.width > 1 else WARP)
        down = power_of_two(rows, max(1, WARP // across), _COLUMN_BLOCK // across)
        across = across if rows > 16 else max(across, power_of_two(packs, 1, BLOCK // down))
        groups = ceil_div(packs, across)
        blocks = self.context.multiprocessors * (1 if sums > 1 and groups <= 16 else 2)
        parts = max(1, min(blocks // groups, rows // (4 * down)))
        self.grid, self.block = (groups, parts), (across, down)
        self.partial = operation.scratch((parts, sums, cols)) if parts > 1 else None

    def launch(self, kernel: Kernel, *arguments: Any, sums: bool = True) -> None:
        counters = self.context.queue.current.counters if sums else None
        kernel(self.grid, self.block, *arguments, (self.rows, self.cols, self.partial, counters))


class ColumnSums(Columns):
    """Sums a float matrix down its columns into float32, honouring an addend."""

    def __call__(self, out: Buffer, x: Buffer) -> None:
        self.launch(self.context.kernel("reductions.cu", "column_sums", x.dtype, self.width), gradient(out), x)


def threads_for_line(length: int, inner: int, items: int) -> int:
    """How many threads share a line. Neighbouring threads should read neighbouring elements."""
    if length <= 8 or (inner >= WARP // 2 and (length <= 256 or items >= 1 << 13)):
        return 1
    return WARP if length <= 256 else BLOCK if length <= 1 << 13 or items > 256 else 1024


@register("reduce", "cuda")
class Reduce(Operation[CudaContext]):
    def build(self, x: Spec, *, kind: str, start: int, stop: int) -> None:
        self.kind, self.sizes = kind, x.around(start, stop)
        outer, length, inner = self.sizes
        is_bias_like = kind == "sum" and x.dtype == "float32" and outer == 1 and inner > 1 and length
        self.column_sums = ColumnSums(self, x, length, inner) if is_bias_like else None
        run = 1 << 14 if inner == 1 else 256
        self.runs = ceil_div(length, run) if length > 2 * run and outer * inner < 1 << 13 else 1
        if self.runs > 1:
            self.partial = self.scratch((outer, self.runs, inner), dtypes.accumulator(x.dtype))

    def forward(self, out: Buffer, x: Buffer) -> None:
        _, length, inner = self.sizes
        if self.column_sums:
            self.column_sums(out, x)
        elif self.kind == "argmax":
            self._launch("argmax", (x.dtype,), length, out.size, out, x, length, inner)
        elif self.runs > 1:
            self._fold(self.partial, x, length, self.runs)
            self._fold(out, self.partial, self.runs, 1)
        else:
            self._fold(out, x, length, 1)

    def _fold(self, out: Buffer, x: Buffer, length: int, runs: int) -> None:
        run, neutral = ceil_div(length, runs), {"sum": 0, "prod": 1}.get(self.kind, -1)
        arguments = out, x, neutral, length, self.sizes[2], run, runs
        self._launch("fold", (self.kind.capitalize(), out.dtype, x.dtype), run, out.size, *arguments)

    def _launch(self, function: str, types: tuple[str, ...], length: int, items: int, *arguments: Any) -> None:
        threads = threads_for_line(length, self.sizes[2], items)
        self.context.kernel("reductions.cu", function, *types, threads).for_each(items, *arguments, threads=threads)


@register("sum_of_squares", "cuda")
class SumOfSquares(Operation[CudaContext]):
    def build(self, *tensors: Spec) -> None:
        assert all(x.dtype == "float32" for x in tensors)
        self.partial = self.scratch((sum(ceil_div(x.size or 1, _SQUARES_RUN) for x in tensors),))
        self.kernel = self.context.kernel("reductions.cu", "sum_of_squares")

    def forward(self, out: Buffer, *tensors: Buffer) -> None:
        run = _SQUARES_RUN
        runs = [(x.address + 4 * i, min(run, x.size - i)) for x in tensors for i in range(0, x.size or 1, run)]
        self.kernel(
            len(runs), BLOCK, out, self.partial, self.context.queue.current.counters, self.context.table_of(runs)
        )


@register("cumsum", "cuda")
class Cumsum(Operation[CudaContext]):
    def build(self, x: Spec, *, axis: int) -> None:
        self.sizes = x.around(axis)
        self.kernel = self.context.kernel("reductions.cu", "cumsum", x.dtype)

    def forward(self, out: Buffer, x: Buffer) -> None:
        outer, length, inner = self.sizes
        self.kernel(outer * inner, power_of_two(length // 16, WARP, 1024), out, x, length, inner)


class Sort:
    """Sorts each row of `length` elements, stably. Gives the sorted keys, which lie in scratch space."""

    def __init__(self, operation: Operation[CudaContext], x: Spec, length: int) -> None:
        self.context, self.length = operation.context, length
        self.runs = [run for power in range(8) if (run := _SORTED_RUN * _MERGED_RUNS**power) < length]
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
