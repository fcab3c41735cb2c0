"""The LSTM and the GRU. A task takes some rows of the batch through all time steps, so threads never wait for a step.

The kernel is packed once. The operands of each step's product lie close together, in buffers of their own, because rows
of (B, T, ...) are often a large power of two apart and would evict each other from the cache. Each step's product
hides the fetching of what the gates touch after it.
"""

import math
from typing import Any, NamedTuple

from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats, Pointer, copy_elements, pointer_to, stack
from mila.backend.cpu.codegen.tiles import SHORT
from mila.backend.cpu.codegen.vectors import LANES, load, store
from mila.backend.cpu.operations.gemm import FLOPS_PER_NANOSECOND, Target, enqueue_product, multiply_packed
from mila.backend.cpu.operations.lookahead import LOOKAHEAD, Lookahead, emptied, expect
from mila.backend.cpu.operations.matrices import Matrix, Panels, matrix
from mila.backend.cpu.operations.structured import cells
from mila.backend.cpu.operations.structured.cells import Units, flushed
from mila.backend.cpu.operations.structured.panels import enqueue_packing, layout_of, packed_shape
from mila.backend.cpu.operations.widening import widened
from mila.backend.cpu.runtime.context import CpuContext
from mila.backend.portable.regions import sum_of_rows


class _Sequences(NamedTuple):
    """gates: (T, B, width), extra: (T, B, U) and previous: (B, T, U), the `h` before each step.

    In evaluation there is no `previous`, and all steps share one slice of the others.
    """

    kernel: Floats
    mask: Pointer
    gates: Floats
    extra: Floats
    previous: Floats
    batch: int
    steps: int
    units: int
    width: int


@helper
def _multiply(
    out: Floats, addend: Floats, bias: Floats, a: Floats, packed: Floats, sizes: Any, ahead: Lookahead
) -> None:
    rows, cols, depth = sizes
    target, panels = Target(out, cols, addend, bias, 0), Panels(packed, LANES, depth * LANES)
    multiply_packed(target, Matrix(a, depth, 1), panels, rows, cols, depth, ahead)


@helper
def _expect_step(ahead: Lookahead, slot: int, sequences: Floats, place: int, steps: int, rows: int, cols: int) -> None:
    """One step of some rows of (B, T, cols), which may be absent."""
    expect(ahead, slot, Matrix(sequences + place * cols, steps * cols, 1), rows if sequences else 0, cols)


@helper
def _is_kept(run: _Sequences, place: int) -> bool:
    return bool(run.mask[place]) if run.mask else True


@kernel
def _run_forward(
    cell: Any,
    outputs: tuple[Floats, ...],
    projected: Floats,
    bias: Floats,
    run: _Sequences,
    parts: int,
    first: int,
    last: int,
) -> None:
    """`outputs` are the sequence, and `h` and `c`, which hold the first states on entry."""
    (sequence, h, c), (batch, steps, units, width) = outputs, run[5:]
    start, stop, null = first * batch // parts, last * batch // parts, pointer_to("float32", 0)
    rows, ahead = stop - start, emptied(stack("int64", LOOKAHEAD))
    for t in range(steps):
        slot = t * batch if run.previous else 0
        gates, extra = run.gates + slot * width, run.extra + slot * units
        _expect_step(ahead, 0, projected, start * steps + t, steps, rows, width)
        _expect_step(ahead, 1, sequence, start * steps + t, steps, rows, units)
        _expect_step(ahead, 2, run.previous, start * steps + t, steps, rows, units)
        _expect_step(ahead, 3, extra, start, 1, rows, units)
        _multiply(gates + start * width, null, bias, h + start * units, run.kernel, (rows, width, units), ahead)
        for row in range(start, stop):
            place, state = row * steps + t, row * units
            if run.previous:
                copy_elements(run.previous + place * units, h + state, units)
            if _is_kept(run, place):
                x, own = projected + place * width, gates + row * width
                for i in range(0, units, LANES):
                    step = Units(x + i, c + (state + i), own + i, extra + (state + i), units, units - i)
                    store(h, state + i, cell(step, load(h, state + i, units - i)), units - i)
            copy_elements(sequence + place * units, h + state, units)


@helper
def _clear(target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = 0.0


@kernel
def _run_backward(
    cell: Any, gradients: tuple[Floats, ...], dsequence: Floats, run: _Sequences, parts: int, first: int, last: int
) -> None:
    """`dh` and `dc` hold the last states' gradients on entry. `dproducts` collects each step's `latest`."""
    (dprojected, dh, dc, dproducts, latest), (batch, steps, units, width) = gradients, run[5:]
    start, stop, null = first * batch // parts, last * batch // parts, pointer_to("float32", 0)
    rows, ahead = stop - start, emptied(stack("int64", LOOKAHEAD))
    for t in range(steps - 1, -1, -1):
        gates, extra = run.gates + t * batch * width, run.extra + t * batch * units
        for row in range(start, stop):
            place, state, kept = row * steps + t, row * units, _is_kept(run, row * steps + t)
            dx, own, dproduct = dprojected + place * width, gates + row * width, latest + row * width
            for i in range(0, units, LANES):
                count = units - i
                gradient = flushed(load(dh, state + i, count))
                if dsequence:
                    gradient += load(dsequence, place * units + i, count)
                if kept:
                    step = Units(dx + i, dc + (state + i), own + i, extra + (state + i), units, count)
                    gradient = cell(step, dproduct + i, run.previous + (place * units + i), gradient)
                store(dh, state + i, gradient, count)
            if not kept:
                _clear(dproduct, width)
                _clear(dx, width)
            copy_elements(dproducts + place * width, dproduct, width)
        _expect_step(ahead, 0, gates, start - batch, 1, rows, width)
        _expect_step(ahead, 1, extra, start - batch, 1, rows, units)
        _expect_step(ahead, 2, dprojected, start * steps + t - 1, steps, rows, width)
        _expect_step(ahead, 3, dsequence, start * steps + t - 1, steps, rows, units)
        own_dh = dh + start * units
        _multiply(own_dh, own_dh, null, latest + start * width, run.kernel, (rows, units, width), ahead)


class _Recurrence(Operation[CpuContext]):
    """Each direction works in place, on the states or on their gradients."""

    def build(self, projected: Spec, h: Spec, *_: Spec | None) -> None:
        self.sizes = batch, steps, units, width = (*projected.shape[:2], h.shape[1], projected.shape[2])
        self.layouts = [layout_of(1, 1, units, width, transposed) for transposed in (False, True)]
        self.packed = self.scratch(max(map(packed_shape, self.layouts), key=math.prod))
        self.gates = self.saved((steps, batch, width)) or self.scratch((batch, width))
        self.extra = self.saved((steps, batch, units)) or self.scratch((batch, units))
        self.previous = self.saved((batch, steps, units))
        self.cost = projected.size * (2 * units / FLOPS_PER_NANOSECOND + 1)
        self.parts = min(self.context.threads, ceil_div(batch, SHORT))
        if self.training:
            self.latest = self.scratch((batch, width))
            self.spare_states = [self.scratch(h.shape) for _ in range(2)]
            self.spare = self.scratch(projected.shape)

    def _enqueue(self, function: kernel, *arguments: Any, mask: Buffer | None, backward: bool) -> None:
        enqueue_packing(self.context, self.packed, self.parameters[0], self.layouts[backward], backward)
        run = _Sequences(self.packed, mask, self.gates, self.extra, self.previous, *self.sizes)
        self.context.for_ranges(self.parts, function, *arguments, run, self.parts, nanoseconds=self.cost)

    def _seeded(self, targets: list[Buffer | None], arriving: list[Buffer | None]) -> list[Buffer]:
        """Buffers for the first states' gradients, filled with those of the last states."""
        buffers = [target or spare for target, spare in zip(targets, self.spare_states, strict=False)]
        for buffer, gradient in zip(buffers, arriving, strict=True):
            if gradient:
                self.context.copy(buffer, gradient)
            else:
                self.context.clear(buffer)
        return buffers

    def _weigh(self, dproducts: Buffer) -> None:
        batch, steps, units, width = self.sizes
        assert self.previous
        if dkernel := self.gradients[0]:
            operands = matrix(self.previous, units, transposed=True), matrix(dproducts, width)
            enqueue_product(self.context, dkernel, *operands, (units, width, batch * steps))


@register("lstm", "cpu")
@widened
class Lstm(_Recurrence):
    def forward(self, *buffers: Any) -> None:
        sequence, last_h, last_c, projected, h, c, mask = buffers
        self.context.copy(last_h, h)
        self.context.copy(last_c, c)
        outputs = sequence, last_h, last_c
        self._enqueue(_run_forward, cells.lstm_forward, outputs, projected, None, mask=mask, backward=False)

    def backward(self, *buffers: Any) -> None:
        dprojected, dh, dc, dsequence, dlast_h, dlast_c, _, _, mask, *_ = buffers
        dprojected = dprojected or self.spare
        gradients = dprojected, *self._seeded([dh, dc], [dlast_h, dlast_c]), dprojected, self.latest
        self._enqueue(_run_backward, cells.lstm_backward, gradients, dsequence, mask=mask, backward=True)
        self._weigh(dprojected)


@register("gru", "cpu")
@widened
class Gru(_Recurrence):
    def build(self, projected: Spec, h: Spec, *others: Spec | None) -> None:
        super().build(projected, h, *others)
        if self.training:
            self.sum_rows = sum_of_rows(self, *projected.around(-1)[:2])

    def forward(self, sequence: Buffer, last: Buffer, projected: Buffer, h: Buffer, mask: Buffer | None) -> None:
        self.context.copy(last, h)
        outputs, bias = (sequence, last, None), self.parameters[1]
        self._enqueue(_run_forward, cells.gru_forward, outputs, projected, bias, mask=mask, backward=False)

    def backward(self, *buffers: Any) -> None:
        """Where `dprojected` is not wanted, it is written where the products' gradients then overwrite it."""
        dprojected, dh, dsequence, dlast, _, mask, *_ = buffers
        gradients = dprojected or self.spare, *self._seeded([dh], [dlast]), None, self.spare, self.latest
        self._enqueue(_run_backward, cells.gru_backward, gradients, dsequence, mask=mask, backward=True)
        self._weigh(self.spare)
        if dbias := self.gradients[1]:
            self.sum_rows(dbias, self.spare)
