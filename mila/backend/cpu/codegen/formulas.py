"""The elementwise functions that have vector code. They keep NaN and the infinities."""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from mila import dtypes
from mila.backend.contracts.float8 import FORMATS, Format
from mila.backend.cpu.codegen.values import Value


def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> tuple[float, ...]:
    """A polynomial that is close to the best on an interval, highest power first."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())


_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2**23
_EXP = (*_fit(lambda r: (math.expm1(r) - r) / r**2, -0.347, 0.348, 4), 1.0, 1.0)
_LOG = (*_fit(lambda s: (math.atanh(s**0.5) / s**0.5 - 1) / s * 2, 0, 0.172**2, 3), 2.0)
_ROOT_OF_A_HALF = int(np.float32(0.5**0.5).view("int32"))
_TANH = (*_fit(lambda s: (math.tanh(s**0.5) / s**0.5 - 1) / s, 0, 0.6**2, 4), 1.0)
_ERF = _fit(lambda s: math.erf(s**0.5) / s**0.5, 0, 1, 6)
_LOG_ERFC = _fit(lambda a: math.log(math.erfc(1 + a)), 0, 3, 8)


def exp(x: Value) -> Value:
    """2ⁿ·eʳ with |r| ≤ ln 2 / 2. Results that would be nearly subnormal are 0."""
    raised = (x < -87.0).select(-87.0, x)
    clamped = (raised > 89.0).select(89.0, raised)
    shifted = clamped.times_plus(_LOG2_E, _ROUNDER)
    n = shifted - _ROUNDER
    half_power = ((shifted.reinterpret("int32") + 126) << 23).reinterpret("float32")
    return n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, clamped)).polynomial(_EXP) * 2.0 * half_power


def expm1(x: Value) -> Value:
    return (abs(x) < 0.347).select(x * x.polynomial(_EXP[:-1]), exp(x) - 1.0)


def log(x: Value) -> Value:
    """n·ln 2 + 2 atanh((m − 1) / (m + 1)), for x = 2ⁿ·m with m between √½ and √2."""
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**24, x).reinterpret("int32") + ((128 << 23) - _ROOT_OF_A_HALF)
    m = ((bits & 0x7FFFFF) + _ROOT_OF_A_HALF).reinterpret("float32")
    n = (bits >> 23).astype("float32") - is_subnormal.select(x.like(128.0 + 24), 128.0)
    ratio = (m - 1.0) / (m + 1.0)
    ordinary = n.times_plus(_LN2_HIGH, n.times_plus(_LN2_LOW, ratio * (ratio * ratio).polynomial(_LOG)))
    special = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(ordinary, special)


def log1p(x: Value) -> Value:
    """The second term is what rounding `1 + x` took from the logarithm."""
    total = 1.0 + x
    return log(total) + ((total > 0.0) & (total < 4.0)).select((x - (total - 1.0)) / total, 0.0)


def sigmoid(x: Value) -> Value:
    return 1.0 / (1.0 + exp(-x))


def tanh(x: Value) -> Value:
    return (abs(x) < 0.6).select(x * (x * x).polynomial(_TANH), 1.0 - 2.0 / (exp(x + x) + 1.0))


def erf(x: Value) -> Value:
    size = abs(x)
    far = 1.0 - exp(((size > 4.0).select(4.0, size) - 1.0).polynomial(_LOG_ERFC))
    return (size < 1.0).select(x * (x * x).polynomial(_ERF), (x < 0.0).select(-far, far))


def _mix(x: Value) -> Value:
    """Wellons's `lowbias32` permutation."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


def uniform(key: Value, indices: Value) -> Value:
    low, high = (half.astype("int32").spread(indices.width) for half in (key, key >> 32))
    return (_mix(_mix(indices + low) ^ high) >> 8).astype("float32") * 2.0**-24


def _scramble(counter: Value) -> Value:
    z = counter * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def _right_shift(x: Value, places: Value) -> Value:
    return x.holding(x.builder.ashr(x.ir, places.ir)) if x.is_signed else x >> places


def binade(x: Value) -> Value:
    return (x.reinterpret("int32") & 0x7F800000).reinterpret("float32")


def _to_code(format: Format, x: Value) -> Value:
    """Adding a large number rounds to the spacing of the codes, and leaves the count of such steps in the last bits."""
    _, fraction_bits, bias, largest = format
    size, least_normal = (abs(x) > largest).select(largest, abs(x)), 2.0 ** (1 - bias)
    start = binade((size < least_normal).select(least_normal, size))
    rounder = start * 2.0 ** (23 - fraction_bits)
    steps = (size + rounder).reinterpret("int32") - rounder.reinterpret("int32")
    code = steps + (((start.reinterpret("int32") >> 23) - (128 - bias)) << fraction_bits)
    return x.differs(x).select(0x7F, code | ((x.reinterpret("int32") >> 24) & 0x80))


def _from_code(format: Format, code: Value) -> Value:
    _, fraction_bits, bias, largest = format
    code = code.astype("int32")
    steps = code & 0x7F
    normal = ((steps << (23 - fraction_bits)) + ((127 - bias) << 23)).reinterpret("float32")
    size = (steps < 1 << fraction_bits).select(steps.astype("float32") * 2.0 ** (1 - bias - fraction_bits), normal)
    return (size > largest).select(math.nan, (code > 0x7F).select(-size, size))


_Table = dict[str, Callable[..., Value]]
_ON_ANYTHING: _Table = {
    "cast": lambda x: x,
    "where": Value.select,
    "maximum": lambda a, b: ((a > b) | a.differs(a)).select(a, b),
    "minimum": lambda a, b: ((a < b) | a.differs(a)).select(a, b),
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": lambda x: x.equals(0),
}
_ON_NUMBERS: _Table = _ON_ANYTHING | {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": abs,
}
_TO_CODES: _Table = {f"to_{format.name}": partial(_to_code, format) for format in FORMATS}
_FROM_CODES: _Table = {f"from_{format.name}": partial(_from_code, format) for format in FORMATS}
_ON_BITS: _Table = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": operator.lshift,
    "right_shift": _right_shift,
}
_ON_INTEGERS: _Table = _ON_NUMBERS | _ON_BITS | _FROM_CODES | {"scramble": _scramble, "uniform": uniform}
_ON_FLOATS: _Table = _ON_NUMBERS | {
    "divide": operator.truediv,
    "sqrt": lambda x: x.call("sqrt"),
    "floor": lambda x: x.call("floor"),
    "ceil": lambda x: x.call("ceil"),
    "round": lambda x: x.call("rint"),
}
_ON_FLOAT32: _Table = (
    _ON_FLOATS | _TO_CODES | {f.__name__: f for f in (exp, expm1, log, log1p, sigmoid, tanh, erf, binade)}
)


def formula_for(function: str, dtype: str) -> Callable[..., Value] | None:
    """Given the dtype of the last operand."""
    tables = {"float32": _ON_FLOAT32, "float64": _ON_FLOATS, "bool": _ON_ANYTHING}
    return tables.get(dtypes.accumulator(dtype), _ON_INTEGERS).get(function)
