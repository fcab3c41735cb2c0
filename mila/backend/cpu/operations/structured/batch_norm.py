"""Batch normalization of (rows, width). Each part of the rows has sums of its own, which are joined in float64."""

import math
from typing import NamedTuple

from mila.backend.core import Buffer, Operation, Spec, ceil_div, register
from mila.backend.cpu.codegen.kernel import helper, kernel
from mila.backend.cpu.codegen.pointers import Floats
from mila.backend.cpu.codegen.vectors import LANES, Vector, load, select, splat, store
from mila.backend.cpu.runtime.context import CpuContext

_BAND = 8
"""Rows that are summed in registers, one vector of channels after the other."""
_MOST_PARTS = 64


class _Sizes(NamedTuple):
    rows: int
    width: int
    parts: int


def _sizes_of(x: Spec) -> _Sizes:
    rows, width, _ = x.around(-1)
    return _Sizes(rows, width, min(_MOST_PARTS, ceil_div(rows, 8 * _BAND)))


@helper
def _rows_of(sizes: _Sizes, part: int) -> tuple[int, int]:
    return part * sizes.rows // sizes.parts, (part + 1) * sizes.rows // sizes.parts


@kernel
def _partial_moments(partials: Floats, x: Floats, sizes: _Sizes, first: int, last: int) -> None:
    """partials: (parts, 2, width), the mean and the sum of squared deviations. Bands are centred on the mean so far."""
    width = sizes.width
    for part in range(first, last):
        start, stop = _rows_of(sizes, part)
        means, deviations = partials + 2 * part * width, partials + (2 * part + 1) * width
        for col in range(width):
            means[col], deviations[col] = x[start * width + col], 0.0
        for top in range(start, stop, _BAND):
            bottom = min(top + _BAND, stop)
            share = 1.0 / (bottom - start)
            for col in range(0, width, LANES):
                count = width - col
                mean, sums, squares = load(means, col, count), splat(0.0), splat(0.0)
                for row in range(top, bottom):
                    centred = load(x, row * width + col, count) - mean
                    sums += centred
                    squares += centred * centred
                store(means, col, mean + sums * share, count)
                store(deviations, col, load(deviations, col, count) + (squares - sums * sums * share), count)


@kernel
def _join_moments(means: Floats, variances: Floats, partials: Floats, sizes: _Sizes, first: int, last: int) -> None:
    for col in range(first, last):
        mean, deviation = 0.0, 0.0
        for part in range(sizes.parts):
            before, seen = _rows_of(sizes, part)
            gap, share = partials[2 * part * sizes.width + col] - mean, (seen - before) / seen
            mean += gap * share
            deviation += partials[(2 * part + 1) * sizes.width + col] + gap * gap * share * before
        means[col], variances[col] = mean, deviation / sizes.rows


@register("moments", "cpu")
class Moments(Operation[CpuContext]):
    def build(self, x: Spec) -> None:
        self.sizes = _sizes_of(x)
        self.partials = self.scratch((self.sizes.parts, 2, self.sizes.width))

    def forward(self, mean: Buffer, variance: Buffer, x: Buffer) -> None:
        sizes, partials, run = self.sizes, self.partials, self.context.for_ranges
        run(sizes.parts, _partial_moments, partials, x, sizes, nanoseconds=x.size / 4)
        run(sizes.width, _join_moments, mean, variance, partials, sizes, nanoseconds=4 * partials.size)


class _Norm(NamedTuple):
    """`factors` is (3, width): the gain γ/σ, then for `backward` avg(g) and avg(g·x̂)/σ."""

    x: Floats
    mean: Floats
    variance: Floats
    gamma: Floats
    factors: Floats
    epsilon: float
    sizes: _Sizes


@helper
def _set_gain(norm: _Norm, col: int) -> float:
    """Returns 1/σ."""
    scale = 1.0 / math.sqrt(norm.variance[col] + norm.epsilon)
    norm.factors[col] = scale * norm.gamma[col] if norm.gamma else scale
    return scale


@kernel
def _set_gains(norm: _Norm, first: int, last: int) -> None:
    for col in range(first, last):
        _set_gain(norm, col)


@kernel
def _normalize(out: Floats, norm: _Norm, beta: Floats, residual: Floats, relu: int, first: int, last: int) -> None:
    width = norm.sizes.width
    for row in range(first, last):
        for col in range(0, width, LANES):
            count, at = width - col, row * width + col
            y = (load(norm.x, at, count) - load(norm.mean, col, count)) * load(norm.factors, col, count)
            if beta:
                y += load(beta, col, count)
            if residual:
                y += load(residual, at, count)
            store(out, at, select(y < 0.0, 0.0, y) if relu else y, count)


@helper
def _arriving(dout: Floats, rectified: Floats, at: int, count: int) -> Vector:
    g = load(dout, at, count)
    return select(load(rectified, at, count) > 0.0, g, 0.0) if rectified else g


@kernel
def _partial_gradients(partials: Floats, dout: Floats, rectified: Floats, norm: _Norm, first: int, last: int) -> None:
    """partials: (parts, 2, width), the sums of g and of g·(x − mean)."""
    width = norm.sizes.width
    for part in range(first, last):
        start, stop = _rows_of(norm.sizes, part)
        own = partials + 2 * part * width
        for col in range(2 * width):
            own[col] = 0.0
        for top in range(start, stop, _BAND):
            for col in range(0, width, LANES):
                count = width - col
                mean, sums, moments = load(norm.mean, col, count), splat(0.0), splat(0.0)
                for row in range(top, min(top + _BAND, stop)):
                    g = _arriving(dout, rectified, row * width + col, count)
                    sums += g
                    moments += g * (load(norm.x, row * width + col, count) - mean)
                store(own, col, load(own, col, count) + sums, count)
                store(own, width + col, load(own, width + col, count) + moments, count)


@helper
def _write(target: tuple[Floats, Floats], col: int, value: float) -> None:
    out, addend = target
    if out:
        out[col] = value + addend[col] if addend else value


@kernel
def _join_gradients(
    dgamma: tuple[Floats, Floats], dbeta: tuple[Floats, Floats], partials: Floats, norm: _Norm, first: int, last: int
) -> None:
    rows, width, parts = norm.sizes
    for col in range(first, last):
        total, moment, scale = 0.0, 0.0, _set_gain(norm, col)
        for part in range(parts):
            total += partials[2 * part * width + col]
            moment += partials[(2 * part + 1) * width + col]
        _write(dgamma, col, moment * scale)
        _write(dbeta, col, total)
        norm.factors[width + col], norm.factors[2 * width + col] = total / rows, moment * scale * scale / rows


@kernel
def _input_gradients(
    dx: Floats, dresidual: Floats, dout: Floats, rectified: Floats, norm: _Norm, first: int, last: int
) -> None:
    width, factors = norm.sizes.width, norm.factors
    for row in range(first, last):
        for col in range(0, width, LANES):
            count, at = width - col, row * width + col
            g = _arriving(dout, rectified, at, count)
            if dresidual:
                store(dresidual, at, g, count)
            if dx:
                centred = load(norm.x, at, count) - load(norm.mean, col, count)
                g -= load(factors, width + col, count) + centred * load(factors, 2 * width + col, count)
                store(dx, at, g * load(factors, col, count), count)


@register("batch_norm", "cpu")
class BatchNorm(Operation[CpuContext]):
    def build(self, x: Spec, *_: Spec | None, epsilon: float, relu: bool) -> None:
        self.sizes, self.epsilon, self.relu = _sizes_of(x), float(epsilon), relu
        self.factors = self.scratch((3, self.sizes.width))
        if self.training:
            self.partials = self.scratch((self.sizes.parts, 2, self.sizes.width))

    def _norm(self, x: Buffer, mean: Buffer, variance: Buffer) -> _Norm:
        return _Norm(x, mean, variance, self.parameters[0], self.factors, self.epsilon, self.sizes)

    def forward(self, out: Buffer, x: Buffer, residual: Buffer | None, mean: Buffer, variance: Buffer) -> None:
        norm, run = self._norm(x, mean, variance), self.context.for_ranges
        run(self.sizes.width, _set_gains, norm, nanoseconds=self.sizes.width)
        run(self.sizes.rows, _normalize, out, norm, self.parameters[1], residual, self.relu, nanoseconds=x.size / 3)

    def backward(
        self,
        dx: Buffer | None,
        dresidual: Buffer | None,
        dout: Buffer,
        x: Buffer,
        mean: Buffer,
        variance: Buffer,
        out: Buffer,
    ) -> None:
        norm, run, arriving = self._norm(x, mean, variance), self.context.for_ranges, (dout, out if self.relu else None)
        targets = [(gradient, gradient and gradient.addend) for gradient in self.gradients]
        run(self.sizes.parts, _partial_gradients, self.partials, *arriving, norm, nanoseconds=x.size / 3)
        run(self.sizes.width, _join_gradients, *targets, self.partials, norm, nanoseconds=self.partials.size)
        if dx or dresidual:
            run(self.sizes.rows, _input_gradients, dx, dresidual, *arriving, norm, nanoseconds=x.size / 2)
