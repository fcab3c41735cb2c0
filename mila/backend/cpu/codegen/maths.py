"""Functions of vectors that Numba would compute one lane at a time. They keep NaN and the infinities."""

import math
from collections.abc import Callable

import numpy as np

from mila.backend.cpu.codegen.kernel import helper
from mila.backend.cpu.codegen.vectors import Vector, lane_numbers, polynomial, reinterpret, select, to_floats


def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> tuple[float, ...]:
    """A polynomial that is close to the best on an interval, highest power first."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())


_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2**23
_EXP = (*_fit(lambda r: (math.expm1(r) - r) / r**2, -0.347, 0.348, 4), 1.0, 1.0)
_TANH = (*_fit(lambda s: (math.tanh(s**0.5) / s**0.5 - 1) / s, 0, 0.6**2, 4), 1.0)
_ERF = _fit(lambda s: math.erf(s**0.5) / s**0.5, 0, 1, 6)
_LOG_ERFC = _fit(lambda a: math.log(math.erfc(1 + a)), 0, 3, 8)


@helper
def exp(x: Vector) -> Vector:
    """2ⁿ·eʳ with |r| ≤ ln 2 / 2. Results that would be nearly subnormal are 0."""
    clamped = select(x > 89.0, 89.0, select(x < -87.0, -87.0, x))
    shifted = clamped * _LOG2_E + _ROUNDER
    n = shifted - _ROUNDER
    half_power = reinterpret((reinterpret(shifted) + 126) << 23)
    return polynomial(clamped - n * _LN2_HIGH - n * _LN2_LOW, _EXP) * 2.0 * half_power


@helper
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(-x))


@helper
def tanh(x: Vector) -> Vector:
    return select(abs(x) < 0.6, x * polynomial(x * x, _TANH), 1.0 - 2.0 / (exp(x + x) + 1.0))


@helper
def erf(x: Vector) -> Vector:
    size = abs(x)
    far = 1.0 - exp(polynomial(select(size > 4.0, 4.0, size) - 1.0, _LOG_ERFC))
    return select(size < 1.0, x * polynomial(x * x, _ERF), select(x < 0.0, -far, far))


@helper
def _mix(x: Vector) -> Vector:
    """Wellons's `lowbias32` permutation."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


@helper
def uniform_at(key: int, indices: Vector) -> Vector:
    """The `uniform` primitive."""
    return to_floats(_mix(_mix(indices + key) ^ (key >> 32)) >> 8) * 2.0**-24


@helper
def uniform(key: int, index: int) -> Vector:
    """The `uniform` primitive, from this index on."""
    return uniform_at(key, lane_numbers() + index)
