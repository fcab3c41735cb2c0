"""Operations that follow indices: gathers, scatters, the encoder and a feed's batches."""

import math

from mila import dtypes
from mila.backend.contracts.fused import ID_ADVICE
from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.cuda.operations.reductions import Sort
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import BLOCK, pack_width, unit_of
from mila.backend.portable.regions import sum_of_rows

_ARRAYS = 4
_FEW = 16
"""So many indices cost less to check in every thread than in a launch of their own."""


@register("gather", "cuda")
class Gather(Operation[CudaContext]):
    def build(self, x: Spec, indices: Spec, *, axis: int, what: str, advice: str) -> None:
        _, length, inner = x.around(axis)
        unit, self.unit_bytes = unit_of(inner * x.itemsize)
        self.inner = inner * x.itemsize // self.unit_bytes
        self.rows = self.range_of(what, length, advice)
        self.kernel = self.context.kernel("indexing.cu", "gather", unit)

    def forward(self, out: Buffer, x: Buffer, indices: Buffer) -> None:
        self.kernel.for_each(out.nbytes // self.unit_bytes, out, x, indices, indices.size, self.inner, self.rows)


@register("scatter", "cuda")
class Scatter(Operation[CudaContext]):
    def build(self, x: Spec, updates: Spec, indices: Spec, *, axis: int) -> None:
        _, length, inner = x.around(axis)
        unit, self.unit_bytes = unit_of(inner * x.itemsize)
        self.inner = inner * x.itemsize // self.unit_bytes
        self.rows = self.range_of("indices", length, "")
        self.check = self.context.kernel("indexing.cu", "check_indices")
        self.kernel = self.context.kernel("indexing.cu", "scatter", unit)

    def forward(self, out: Buffer, x: Buffer, updates: Buffer, indices: Buffer) -> None:
        few = indices.size if indices.size <= _FEW and updates.size else 0
        if not few:
            self.check.for_each(indices.size, indices, self.rows)
        arguments = out, updates, indices, indices.size, self.inner, self.rows, few
        self.kernel.for_each(updates.nbytes // self.unit_bytes, *arguments)


def start_from_addend(context: CudaContext, out: Buffer, skipped: int = 0) -> None:
    """Gives `out`, but for its first `skipped` elements, the values of its addend, or zeros."""
    if out.addend is None:
        context.clear(out.after(skipped))
    elif out.addend.address != out.address:
        context.copy(out.after(skipped), out.addend.after(skipped))


def _piece(indices: Spec) -> int:
    """Where runs of equal indices are cut. One thread adds up a piece, and one all the pieces of a run."""
    return max(32, math.isqrt(indices.size) // 4)


class _AddRows:
    """Adds `updates` (outer, indices, inner) into (outer, length, inner), in the order of the indices' positions."""

    def __init__(self, operation: Operation[CudaContext], out: Spec, updates: str, indices: Spec, axis: int) -> None:
        self.context, self.sizes = operation.context, out.around(axis)
        outer, _, inner = self.sizes
        self.sort, self.order = Sort(operation, indices, indices.size), operation.scratch(indices.shape, "int32")
        pieces = ceil_div(indices.size, _piece(indices))
        self.carries = operation.scratch((outer, pieces, inner), dtypes.accumulator(out.dtype))
        self.width = 1 if inner % 4 else 4
        self.sum_carries, self.add_runs = (
            self.context.kernel("indexing.cu", name, out.dtype, updates, self.width)
            for name in ("sum_carries", "add_runs")
        )

    def __call__(self, out: Buffer, updates: Buffer, indices: Buffer) -> None:
        start_from_addend(self.context, out)
        if updates.size:
            entries = self.sort(self.order, indices), self.order, indices.size, _piece(indices), *self.sizes[1:]
            self.sum_carries.for_each(self.carries.size // self.width, self.carries, updates, entries)
            self.add_runs.for_each(updates.size // self.width, out, self.carries, updates, entries)


@register("scatter_add", "cuda")
class ScatterAdd(Operation[CudaContext]):
    def build(self, updates: Spec, indices: Spec, *, axis: int, length: int, dtype: str) -> None:
        out = self.contract.infer(updates, indices, axis=axis, length=length, dtype=dtype)
        self.add_rows = _AddRows(self, out, updates.dtype, indices, axis)

    def forward(self, out: Buffer, updates: Buffer, indices: Buffer) -> None:
        self.add_rows(out, updates, indices)


@register("sum_rows", "cuda")
class SumRows(Operation[CudaContext]):
    def build(self, updates: Spec, indices: Spec, *, length: int) -> None:
        self.inner = updates.size // indices.size
        self.sort, self.order = Sort(self, indices, indices.size), self.scratch(indices.shape, "int32")
        self.carries = self.scratch((ceil_div(indices.size, _piece(indices)), self.inner))
        self.width = 1 if self.inner % 4 else 4
        self.start, self.sum = (
            self.context.kernel("indexing.cu", name, updates.dtype, self.width) for name in ("start_rows", "sum_rows")
        )

    def forward(self, rows: Buffer, places: Buffer, updates: Buffer, indices: Buffer) -> None:
        entries = self.sort(self.order, indices), self.order, indices.size, _piece(indices), places.size, self.inner
        self.start.for_each(max(places.size, self.carries.size // self.width), places, self.carries, updates, entries)
        self.sum.for_each(rows.size // self.width, rows, places, self.carries, updates, entries)


@register("encoder", "cuda")
class Encoder(Operation[CudaContext]):
    def build(self, ids: Spec, tokens: Spec, positions: Spec) -> None:
        self.known = self.range_of("ids", tokens.shape[0], ID_ADVICE)
        batch, self.length, _ = ids.around(-1)
        self.channels = tokens.shape[1]
        self.width = pack_width(tokens, self.channels)
        self.kernel = self.context.kernel("indexing.cu", "encode", tokens.dtype, self.width)
        if self.training:
            self.add_rows = _AddRows(self, Spec(tokens.shape, "float32"), tokens.dtype, ids, 0)
            self.sum_batch = sum_of_rows(self, batch, self.length * self.channels, tokens.dtype)

    def forward(self, out: Buffer, ids: Buffer) -> None:
        self.kernel.for_each(out.size // self.width, out, ids, *self.parameters, self.length, self.channels, self.known)

    def backward(self, dout: Buffer, ids: Buffer) -> None:
        dtokens, dpositions = self.gradients
        if dpositions:
            with self.context.queue.lane(1):
                self.sum_batch(dpositions, dout)
                start_from_addend(self.context, dpositions, self.length * self.channels)
        if dtokens:
            self.add_rows(dtokens, dout, ids)
        self.context.queue.join(1)


@register("next_batch", "cuda")
class NextBatch(Operation[CudaContext]):
    def build(self, cursor: Spec, order: Spec, *arrays: Spec, rows: int) -> None:
        self.count, self.rows = len(arrays), rows
        self.kernel = self.context.kernel("indexing.cu", "next_batch")

    def forward(self, *buffers: Buffer) -> None:
        cursor, order, *arrays = buffers[self.count :]
        copies = [(out, array, out.nbytes // self.rows) for out, array in zip(buffers, arrays, strict=False)]
        while copies:
            group, copies = copies[:_ARRAYS], copies[_ARRAYS:]
            stretches = max(1, min(64, max(row_bytes for _, _, row_bytes in group) >> 14))
            batch, advance = (*group, *[group[0]] * (_ARRAYS - len(group))), 0 if copies else self.rows
            counters = self.context.queue.current.counters
            self.kernel((self.rows, len(group), stretches), BLOCK, batch, order, cursor, advance, counters)
