"""Elementwise arithmetic. Operands broadcast and are promoted to one dtype."""

import builtins

import numpy as np

from mila import dtypes
from mila.graph import Tensor, TensorLike, elementwise, faults, primitives, public
from mila.graph.op import Single
from mila.ops.logic import isfinite, isinf, isnan, where
from mila.ops.operands import LARGEST_HALF, floats, numeric, promoted, tensor, whole, widened

__all__ = [
    "abs",
    "absolute",
    "add",
    "ceil",
    "clip",
    "divide",
    "divide_no_nan",
    "float_power",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "ldexp",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "nan_to_num",
    "negative",
    "power",
    "reciprocal",
    "round",
    "sign",
    "square",
    "subtract",
    "true_divide",
    "trunc",
]


def _apply(op: Single, *values: TensorLike) -> Tensor:
    operands = promoted(*values)
    if operands[0].dtype == "bool":
        return tensor(op(*map(numeric, operands)), "bool")
    return op(*operands)


def _scaled(op: Single, x1: TensorLike, x2: TensorLike, floating: bool = False) -> Tensor:
    """A number outside float16's range meets such a tensor in float32: `0 * -1e9` must not become `0 * -inf`."""
    operands = promoted(x1, x2, floating=floating)
    if operands[0].dtype == "bool":
        return _apply(op, *operands)
    if operands[0].dtype != "float16" or not (_exceeds_float16(x1) or _exceeds_float16(x2)):
        return op(*operands)
    wide = (x if isinstance(x, int | float) else widened(half) for x, half in zip((x1, x2), operands, strict=True))
    return tensor(_apply(op, *wide), "float16")


def _exceeds_float16(x: TensorLike) -> bool:
    _, least_normal = dtypes.PRECISION["float16"]
    return isinstance(x, int | float) and x != 0 and not least_normal <= builtins.abs(x) <= LARGEST_HALF


@public
def add(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 + x2`."""
    return _apply(elementwise.add, x1, x2)


@public
def subtract(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 - x2`."""
    return _apply(elementwise.subtract, x1, x2)


@public
def multiply(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 * x2`."""
    return _scaled(elementwise.multiply, x1, x2)


@public
def divide(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 / x2`, which is a float even for integers."""
    return _scaled(elementwise.divide, x1, x2, floating=True)


@public
def divide_no_nan(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 / x2`, but 0 where `x2` is 0. The gradients are 0 there too."""
    x1, x2 = promoted(x1, x2, floating=True)
    is_zero = x2 == 0
    return where(is_zero, 0, x1 / where(is_zero, 1, x2))


@public
def floor_divide(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 // x2`, rounded down."""
    return _apply(elementwise.floor_divide, x1, x2)


@public
def mod(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 % x2`, with the sign of `x2`."""
    return _apply(elementwise.mod, x1, x2)


@public
def fmod(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The remainder with the sign of `x1`."""
    a, b = map(numeric, promoted(x1, x2))
    if dtypes.is_float(a.dtype):
        rest = abs(a) % abs(b)
        return where(a < 0, -rest, rest)
    rest = a % b
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@public
def power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 ** x2`."""
    base, exponent = promoted(x1, x2)
    if isinstance(x2, int | float) and x2 in (2, 3):
        return base * base if x2 == 2 else base * base * base
    if dtypes.is_integer(base.dtype) and not (isinstance(x2, int) and x2 >= 0):
        message = "An integer to the power of <value> is a fraction. Cast the base to a float first."
        faults.require((exponent >= 0) | (absolute(base) == 1), message, exponent)
    return _apply(elementwise.power, base, exponent)


@public
def float_power(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 ** x2`, which is a float even for integers."""
    return power(*promoted(x1, x2, floating=True))


@public
def ldexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 * 2 ** x2` for integers `x2`, also where that power alone would overflow."""
    most = 735  # Thrice that spans all floats.
    powers = tensor(np.ldexp(1.0, np.arange(-most, most + 1)), "float64")  # A GPU's `2 ** n` is not exact.
    x, (exponent,) = floats(x1), whole(x2)
    exponent = tensor(clip(tensor(exponent, "int64"), -3 * most, 3 * most), "int32")
    y = tensor(x, "float64")
    for offset in range(3):
        y *= primitives.pick(powers, (exponent + offset) // 3 + most, 0)
    return tensor(y, x.dtype)


@public
def square(x: TensorLike) -> Tensor:
    """`x * x`."""
    return power(x, 2)


@public
def reciprocal(x: TensorLike) -> Tensor:
    """`1 / x`."""
    return divide(1, x)


@public
def negative(x: TensorLike) -> Tensor:
    """`-x`."""
    return _apply(elementwise.negative, x)


@public
def absolute(x: TensorLike) -> Tensor:
    """The magnitude."""
    return _apply(elementwise.absolute, x)


@public
def sign(x: TensorLike) -> Tensor:
    """-1, 0 or 1. NaN stays NaN."""
    x = tensor(x)
    return where(isnan(x), x, tensor(x > 0, x.dtype) - tensor(x < 0, x.dtype))


@public
def maximum(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The larger of each pair. Equal operands share the gradient."""
    return _apply(elementwise.maximum, x1, x2)


@public
def minimum(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The smaller of each pair. Equal operands share the gradient."""
    return _apply(elementwise.minimum, x1, x2)


def _numbers_first(x1: TensorLike, x2: TensorLike) -> tuple[Tensor, Tensor]:
    """Each with the other's elements in the place of its NaN."""
    x1, x2 = promoted(x1, x2)
    return where(isnan(x1), x2, x1), where(isnan(x2), x1, x2)


@public
def fmax(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`maximum`, which is NaN only where both are."""
    return maximum(*_numbers_first(x1, x2))


@public
def fmin(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`minimum`, which is NaN only where both are."""
    return minimum(*_numbers_first(x1, x2))


@public
def clip(x: TensorLike, x_min: TensorLike | None, x_max: TensorLike | None) -> Tensor:
    """Limits values to a range. A bound may be None."""
    x = tensor(x) if x_min is None else maximum(x, x_min)
    return x if x_max is None else minimum(x, x_max)


@public
def floor(x: TensorLike) -> Tensor:
    """Rounds down, and gives floats."""
    return elementwise.floor(floats(x))


@public
def ceil(x: TensorLike) -> Tensor:
    """Rounds up, and gives floats."""
    return elementwise.ceil(floats(x))


@public
def trunc(x: TensorLike) -> Tensor:
    """Rounds towards 0. Integers stay as they are."""
    x = tensor(x)
    return where(x < 0, ceil(x), floor(x)) if dtypes.is_float(x.dtype) else x


@public
def round(x: TensorLike, decimals: int = 0) -> Tensor:
    """Rounds to this many decimals, and halves to the even neighbour."""
    x = tensor(x)
    if decimals < 0:
        return tensor(elementwise.round(tensor(x, "float64") / 10**-decimals) * 10**-decimals, x.dtype)
    if not dtypes.is_float(x.dtype):
        return x
    if decimals == 0:
        return elementwise.round(x)
    scale = 10.0**decimals
    scaled = widened(x) * scale
    return where(isfinite(scaled), tensor(elementwise.round(scaled) / scale, x.dtype), x)


@public
def nan_to_num(x: TensorLike, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replaces NaN, and the infinities, which by default become the dtype's largest numbers."""
    x = tensor(x)
    if not dtypes.is_float(x.dtype):
        return x
    least, largest = dtypes.limits(x.dtype)
    high = largest if posinf is None else posinf
    low = least if neginf is None else neginf
    return where(isnan(x), nan, where(isinf(x), where(x > 0, tensor(high, x.dtype), low), x))


abs = absolute
true_divide = divide
