"""Layer normalization."""

import math
from typing import NamedTuple

from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats, as_element
from mila.backend.cpu.codegen.vectors import LANES, Vector, lane_numbers, load, select, splat, store, total
from mila.backend.cpu.operations.reductions import Sum, vector_sum
from mila.backend.cpu.operations.widening import widened
from mila.backend.cpu.runtime.context import CpuContext

_MOST_PARTS = 64


class _Norm(NamedTuple):
    """x: (rows, width), gamma: (width,), statistics: (rows, 2), each row's mean and 1/σ."""

    x: Floats
    gamma: Floats
    statistics: Floats
    rows: int
    width: int


@helper
def _scaled(values: Vector, gamma: Floats, i: int, count: int) -> Vector:
    return values * load(gamma, i, count) if gamma else values


@kernel
def _normalize(out: Floats, norm: _Norm, beta: Floats, epsilon: float, first: int, last: int) -> None:
    width = norm.width
    for row in range(first, last):
        x = norm.x + row * width
        mean, squares = vector_sum(x, width) / as_element(x, width), splat(0.0)
        for i in range(0, width, LANES):
            centred = select(lane_numbers() < width - i, load(x, i, width - i) - mean, 0.0)
            squares += centred * centred
        scale = as_element(x, 1) / math.sqrt(total(squares) / as_element(x, width) + epsilon)
        for i in range(0, width, LANES):
            y = _scaled((load(x, i, width - i) - mean) * scale, norm.gamma, i, width - i)
            store(out, row * width + i, y + load(beta, i, width - i) if beta else y, width - i)
        if norm.statistics:
            norm.statistics[2 * row], norm.statistics[2 * row + 1] = mean, scale


@kernel
def _normalize_backward(
    dx: Floats,
    addend: Floats,
    dgamma: Floats,
    dbeta: Floats,
    dout: Floats,
    norm: _Norm,
    parts: int,
    first: int,
    last: int,
) -> None:
    """dgamma and dbeta: (parts, width). An item is a part of the rows, and sums its own row of each."""
    width = norm.width
    for part in range(first, last):
        top = part * norm.rows // parts
        for row in range(top, (part + 1) * norm.rows // parts):
            x, dy = norm.x + row * width, dout + row * width
            mean, scale = norm.statistics[2 * row], norm.statistics[2 * row + 1]
            sums, moments = splat(0.0), splat(0.0)
            for i in range(0, width, LANES):
                count, at = width - i, part * width + i
                normed, g = (load(x, i, count) - mean) * scale, load(dy, i, count)
                store(dgamma, at, g * normed + (load(dgamma, at, count) if row > top else splat(0.0)), count)
                store(dbeta, at, g + (load(dbeta, at, count) if row > top else splat(0.0)), count)
                g = _scaled(g, norm.gamma, i, count)
                sums += g
                moments += g * normed
            shift, tilt = total(sums) / as_element(x, width), total(moments) / as_element(x, width)
            for i in range(0, width if dx else 0, LANES):
                count, at = width - i, row * width + i
                normed = (load(x, i, count) - mean) * scale
                g = (_scaled(load(dy, i, count), norm.gamma, i, count) - shift - normed * tilt) * scale
                store(dx, at, g + load(addend, at, count) if addend else g, count)


@register("layer_norm", "cpu")
@widened
class LayerNorm(Operation[CpuContext]):
    def build(self, x: Spec, gamma: Spec | None, beta: Spec | None, *, epsilon: float) -> None:
        self.rows, self.width, _ = x.around(-1)
        self.epsilon = float(epsilon)
        self.statistics = self.saved((self.rows, 2))
        if self.training:
            self.parts = min(_MOST_PARTS, ceil_div(self.rows, 32))
            self.partials = [self.scratch((self.parts, self.width)) for _ in (gamma, beta)]
            self.sum_parts = Sum(self, 1, self.parts, self.width)

    def _norm(self, x: Buffer) -> _Norm:
        return _Norm(x, self.parameters[0], self.statistics, self.rows, self.width)

    def forward(self, out: Buffer, x: Buffer) -> None:
        arguments = out, self._norm(x), self.parameters[1], self.epsilon
        self.context.for_ranges(self.rows, _normalize, *arguments, nanoseconds=x.size / 2)

    def backward(self, dx: Buffer | None, dout: Buffer, x: Buffer) -> None:
        arguments = dx, dx and dx.addend, *self.partials, dout, self._norm(x), self.parts
        self.context.for_ranges(self.parts, _normalize_backward, *arguments, nanoseconds=x.size)
        for gradient, partial in zip(self.gradients, self.partials, strict=True):
            if gradient:
                self.sum_parts(gradient, partial)
