"""Operations that follow indices: gathers, scatters, the encoder and a feed's batches."""

from mila.backend.contracts.fused import ID_ADVICE
from mila.backend.core import Buffer, Operation, Range, Spec, register
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats, Ints, Pointer, address_of, compare_and_swap, copy_elements
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.cpu.runtime.copies import as_bits
from mila.backend.portable.regions import sum_of_rows


@helper
def check(allowed: Range, index: int) -> bool:
    if 0 <= index < allowed.limit:
        return True
    if compare_and_swap(allowed.fault, 0, 0, allowed.code):
        allowed.fault[1] = index
    return False


@kernel
def _gather(
    out: Pointer, x: Pointer, indices: Ints, count: int, inner: int, rows: Range, first: int, last: int
) -> None:
    """out: (outer, count, inner), x: (outer, rows, inner)"""
    for item in range(first, last):
        index = indices[item % count]
        if check(rows, index):
            copy_elements(out + item * inner, x + (item // count * rows.limit + index) * inner, inner)
        else:
            for i in range(inner):
                out[item * inner + i] = 0


@register("gather", "cpu")
class Gather(Operation[CpuContext]):
    def build(self, x: Spec, indices: Spec, *, axis: int, what: str, advice: str) -> None:
        self.outer, length, self.inner = x.around(axis)
        self.rows = self.range_of(what, length, advice)

    def forward(self, out: Buffer, x: Buffer, indices: Buffer) -> None:
        items, arguments = self.outer * indices.size, (as_bits(out), as_bits(x), indices, indices.size, self.inner)
        self.context.for_ranges(items, _gather, *arguments, self.rows, nanoseconds=10 * items + out.size / 4)


@kernel
def _scatter(
    out: Pointer, updates: Pointer, indices: Ints, count: int, inner: int, rows: Range, first: int, last: int
) -> None:
    """out: (outer, rows, inner), updates: (outer, count, inner). Every index is checked before the first write."""
    for i in range(count):
        check(rows, indices[i])
    if not rows.fault[0]:
        for outer in range(first, last):
            for i in range(count):
                target = out + (outer * rows.limit + indices[i]) * inner
                copy_elements(target, updates + (outer * count + i) * inner, inner)


@register("scatter", "cpu")
class Scatter(Operation[CpuContext]):
    def build(self, x: Spec, updates: Spec, indices: Spec, *, axis: int) -> None:
        self.outer, length, self.inner = x.around(axis)
        self.rows = self.range_of("indices", length, "")

    def forward(self, out: Buffer, x: Buffer, updates: Buffer, indices: Buffer) -> None:
        arguments = as_bits(out), as_bits(updates), indices, indices.size, self.inner, self.rows
        self.context.for_ranges(self.outer, _scatter, *arguments, nanoseconds=updates.size / 4)


@helper
def _start_from(out: Pointer, addend: Pointer, start: int, stop: int) -> None:
    if not addend:
        for i in range(start, stop):
            out[i] = 0
    elif address_of(addend) != address_of(out):
        for i in range(start, stop):
            out[i] = addend[i]


@kernel
def _scatter_add(
    out: Pointer, addend: Pointer, updates: Pointer, indices: Ints, sizes: tuple[int, ...], first: int, last: int
) -> None:
    """out: (outer, length, inner), updates: (outer, count, inner). A task owns rows of `out`, and reads all indices."""
    outers, length, count, inner = sizes
    for outer in range(outers):
        _start_from(out, addend, (outer * length + first) * inner, (outer * length + last) * inner)
        for i in range(count):
            if first <= indices[i] < last:
                row, update = out + (outer * length + indices[i]) * inner, updates + (outer * count + i) * inner
                for j in range(inner):
                    row[j] += update[j]


def _add_rows(context: CpuContext, out: Buffer, updates: Buffer, indices: Buffer, axis: int) -> None:
    outer, length, inner = out.around(axis)
    arguments = out, out.addend, updates, indices, (outer, length, indices.size, inner)
    context.for_ranges(length, _scatter_add, *arguments, nanoseconds=(out.size + updates.size) / 6)


@register("scatter_add", "cpu")
class ScatterAdd(Operation[CpuContext]):
    def build(self, updates: Spec, indices: Spec, *, axis: int, length: int, dtype: str) -> None:
        self.axis = axis

    def forward(self, out: Buffer, updates: Buffer, indices: Buffer) -> None:
        _add_rows(self.context, out, updates, indices, self.axis)


@kernel
def _sum_rows(
    rows: Floats, places: Ints, updates: Pointer, indices: Ints, count: int, inner: int, first: int, last: int
) -> None:
    """rows: (1 + count, inner), all zeros. A task owns places, and an index gets the row after its first position."""
    for index in range(first, last):
        places[index] = 0
    for i in range(count):
        if first <= indices[i] < last:
            if not places[indices[i]]:
                places[indices[i]] = 1 + i
            row, update = rows + places[indices[i]] * inner, updates + i * inner
            for j in range(inner):
                row[j] += update[j]


@register("sum_rows", "cpu")
class SumRows(Operation[CpuContext]):
    def build(self, updates: Spec, indices: Spec, *, length: int) -> None:
        self.inner = updates.size // indices.size

    def forward(self, rows: Buffer, places: Buffer, updates: Buffer, indices: Buffer) -> None:
        self.context.clear(rows)
        arguments = rows, places, updates, indices, indices.size, self.inner
        self.context.for_ranges(places.size, _sum_rows, *arguments, nanoseconds=(places.size + updates.size) / 6)


@kernel
def _encode(
    out: Floats,
    ids: Ints,
    tokens: Floats,
    positions: Floats,
    length: int,
    width: int,
    known: Range,
    first: int,
    last: int,
) -> None:
    """out: (B·T, C), ids: (B·T,)"""
    for item in range(first, last):
        token = tokens + (ids[item] * width if check(known, ids[item]) else 0)
        position, row = positions + item % length * width, out + item * width
        for i in range(width):
            row[i] = token[i] + position[i]


@kernel
def _pass_addend(out: Floats, addend: Floats, start: int, first: int, last: int) -> None:
    _start_from(out, addend, start + first, start + last)


@register("encoder", "cpu")
class Encoder(Operation[CpuContext]):
    def build(self, ids: Spec, tokens: Spec, positions: Spec) -> None:
        self.known = self.range_of("ids", tokens.shape[0], ID_ADVICE)
        batch, self.length, _ = ids.around(-1)
        self.width = tokens.shape[1]
        if self.training:
            self.sum_batch = sum_of_rows(self, batch, self.length * self.width, tokens.dtype)

    def forward(self, out: Buffer, ids: Buffer) -> None:
        arguments = out, ids, *self.parameters, self.length, self.width, self.known
        self.context.for_ranges(ids.size, _encode, *arguments, nanoseconds=out.size / 4)

    def backward(self, dout: Buffer, ids: Buffer) -> None:
        dtokens, dpositions = self.gradients
        if dtokens:
            _add_rows(self.context, dtokens, dout, ids, 0)
        if dpositions:
            used = self.length * self.width
            self.sum_batch(dpositions, dout)
            unused = dpositions.size - used
            self.context.for_ranges(unused, _pass_addend, dpositions, dpositions.addend, used, nanoseconds=unused / 8)


@kernel
def _take_batch(out: Pointer, array: Pointer, order: Ints, cursor: Ints, width: int, first: int, last: int) -> None:
    for row in range(first, last):
        copy_elements(out + row * width, array + order[cursor[0] + row] * width, width)


@kernel
def _advance(cursor: Ints, first: int, last: int) -> None:
    cursor[0] += last - first


@register("next_batch", "cpu")
class NextBatch(Operation[CpuContext]):
    def build(self, cursor: Spec, order: Spec, *arrays: Spec, rows: int) -> None:
        self.count, self.rows = len(arrays), rows

    def forward(self, *buffers: Buffer) -> None:
        cursor, order, *arrays = buffers[self.count :]
        for out, array in zip(buffers, arrays, strict=False):
            arguments = as_bits(out), as_bits(array), order, cursor, out.size // self.rows
            self.context.for_ranges(self.rows, _take_batch, *arguments, nanoseconds=out.nbytes / 8 + 20 * self.rows)
        self.context.for_ranges(self.rows, _advance, cursor, nanoseconds=0)
