"""GELU and softmax."""

import math
from typing import Any

from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.maths import erf, exp, sigmoid
from mila.backend.cpu.codegen.pointers import Floats
from mila.backend.cpu.codegen.vectors import LANES, Vector, lane_numbers, largest, load, select, splat, store, total
from mila.backend.cpu.operations.widening import widened
from mila.backend.cpu.runtime.context import CpuContext

_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
_ROOT_HALF = math.sqrt(0.5)
_DENSITY = 1 / math.sqrt(2 * math.pi)


@helper
def _tanh_gate(x: Vector) -> tuple[Vector, Vector]:
    """The factor by which GELU multiplies `x`, and its derivative. (1 + tanh u) / 2 is sigmoid(2u)."""
    gate = sigmoid(x * (_LINEAR + _CUBIC * x * x))
    return gate, gate * (1.0 - gate) * (_LINEAR + 3 * _CUBIC * x * x)


@helper
def _erf_gate(x: Vector) -> tuple[Vector, Vector]:
    return 0.5 + 0.5 * erf(x * _ROOT_HALF), _DENSITY * exp(-0.5 * x * x)


@kernel
def _gelu(gate_of: Any, out: Floats, x: Floats, size: int, first: int, last: int) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        z = load(x, i, size - i)
        store(out, i, z * gate_of(z)[0], size - i)


@kernel
def _gelu_backward(gate_of: Any, dx: Floats, dout: Floats, x: Floats, size: int, first: int, last: int) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        z = load(x, i, size - i)
        gate, slope = gate_of(z)
        store(dx, i, load(dout, i, size - i) * (gate + z * slope), size - i)


def enqueue_gelu(context: CpuContext, approximate: bool, *buffers: Buffer) -> None:
    """Forward for `(out, x)`, backward for `(dx, dout, x)`."""
    size, function = buffers[0].size, _gelu if len(buffers) == 2 else _gelu_backward
    gate = _tanh_gate if approximate else _erf_gate
    context.for_ranges(ceil_div(size, LANES), function, gate, *buffers, size, nanoseconds=size)


@register("gelu", "cpu")
@widened
class Gelu(Operation[CpuContext]):
    def build(self, x: Spec, *, approximate: bool) -> None:
        self.approximate = approximate

    def forward(self, out: Buffer, x: Buffer) -> None:
        enqueue_gelu(self.context, self.approximate, out, x)

    def backward(self, dx: Buffer, dout: Buffer, x: Buffer) -> None:
        enqueue_gelu(self.context, self.approximate, dx, dout, x)


@helper
def load_scores(x: Floats, index: int, count: int) -> Vector:
    """Past `count`, scores that get no weight."""
    values = load(x, index, count)
    return values if count >= LANES else select(lane_numbers() < count, values, -math.inf)


@helper
def row_max(x: Floats, length: int) -> float:
    highest = splat(-math.inf)
    for i in range(0, length, LANES):
        values = load_scores(x, i, length - i)
        highest = select(values > highest, values, highest)
    return largest(highest)  # type: ignore[no-any-return]


@kernel
def _softmax_rows(out: Floats, x: Floats, length: int, inner: int, first: int, last: int) -> None:
    """x: (rows, length)"""
    for start in range(first * length, last * length, length):
        highest, sums = row_max(x + start, length), splat(0.0)
        for i in range(0, length, LANES):
            weights = exp(load_scores(x, start + i, length - i) - highest)
            store(out, start + i, weights, length - i)
            sums += weights
        scale = 1.0 / splat(total(sums))
        for i in range(0, length, LANES):
            store(out, start + i, load(out, start + i, length - i) * scale, length - i)


@kernel
def _softmax_rows_backward(
    dx: Floats, dout: Floats, out: Floats, length: int, inner: int, first: int, last: int
) -> None:
    for start in range(first * length, last * length, length):
        stop, products = start + length, splat(0.0)
        for i in range(start, stop, LANES):
            products += load(dout, i, stop - i) * load(out, i, stop - i)
        mean = total(products)
        for i in range(start, stop, LANES):
            store(dx, i, load(out, i, stop - i) * (load(dout, i, stop - i) - mean), stop - i)


@helper
def _columns(item: int, length: int, inner: int) -> tuple[int, int, int]:
    """Where an item's `LANES` columns of (outer, length, inner) start and stop, and how many of them exist."""
    outer, group = divmod(item, (inner + LANES - 1) // LANES)
    start = outer * length * inner + group * LANES
    return start, start + length * inner, inner - group * LANES


@kernel
def _softmax_columns(out: Floats, x: Floats, length: int, inner: int, first: int, last: int) -> None:
    for item in range(first, last):
        start, stop, count = _columns(item, length, inner)
        highest, sums = splat(-math.inf), splat(0.0)
        for i in range(start, stop, inner):
            highest = select(load(x, i, count) > highest, load(x, i, count), highest)
        for i in range(start, stop, inner):
            weights = exp(load(x, i, count) - highest)
            store(out, i, weights, count)
            sums += weights
        for i in range(start, stop, inner):
            store(out, i, load(out, i, count) / sums, count)


@kernel
def _softmax_columns_backward(
    dx: Floats, dout: Floats, out: Floats, length: int, inner: int, first: int, last: int
) -> None:
    for item in range(first, last):
        start, stop, count = _columns(item, length, inner)
        mean = splat(0.0)
        for i in range(start, stop, inner):
            mean += load(dout, i, count) * load(out, i, count)
        for i in range(start, stop, inner):
            store(dx, i, load(out, i, count) * (load(dout, i, count) - mean), count)


@register("softmax", "cpu")
@widened
class Softmax(Operation[CpuContext]):
    def build(self, x: Spec, *, axis: int) -> None:
        outer, self.length, self.inner = x.around(axis)
        self.items = outer * ceil_div(self.inner, LANES)

    def forward(self, out: Buffer, x: Buffer) -> None:
        function = _softmax_rows if self.inner == 1 else _softmax_columns
        self.context.for_ranges(self.items, function, out, x, self.length, self.inner, nanoseconds=x.size)

    def backward(self, dx: Buffer, dout: Buffer, out: Buffer) -> None:
        function = _softmax_rows_backward if self.inner == 1 else _softmax_columns_backward
        self.context.for_ranges(self.items, function, dx, dout, out, self.length, self.inner, nanoseconds=dx.size / 3)
