"""Roots, exponentials, logarithms and trigonometry. Integers are taken as `floatx`."""

import math

from mila.graph import Tensor, TensorLike, elementwise, public
from mila.ops.arithmetic import maximum
from mila.ops.logic import where
from mila.ops.operands import floats, promoted, tensor, widened

__all__ = [
    "arccos",
    "arcsin",
    "arctan",
    "arctan2",
    "cos",
    "cosh",
    "erf",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "rsqrt",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]


@public
def sqrt(x: TensorLike) -> Tensor:
    """The square root."""
    return elementwise.sqrt(floats(x))


@public
def rsqrt(x: TensorLike) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


@public
def exp(x: TensorLike) -> Tensor:
    """The exponential."""
    return elementwise.exp(floats(x))


@public
def expm1(x: TensorLike) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return elementwise.expm1(floats(x))


@public
def log(x: TensorLike) -> Tensor:
    """The natural logarithm."""
    return elementwise.log(floats(x))


@public
def log1p(x: TensorLike) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return elementwise.log1p(floats(x))


@public
def log2(x: TensorLike) -> Tensor:
    """The logarithm to base 2."""
    return log(x) / math.log(2)


@public
def log10(x: TensorLike) -> Tensor:
    """The logarithm to base 10."""
    return log(x) / math.log(10)


@public
def logaddexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`log(exp(x1) + exp(x2))`, arranged so that `exp` cannot overflow."""
    x1, x2 = promoted(x1, x2, floating=True)
    return maximum(x1, x2) + log1p(exp(-abs(where(x1 == x2, 0, x1 - x2))))


@public
def erf(x: TensorLike) -> Tensor:
    """The error function."""
    return elementwise.erf(floats(x))


@public
def sin(x: TensorLike) -> Tensor:
    """The sine."""
    return elementwise.sin(floats(x))


@public
def cos(x: TensorLike) -> Tensor:
    """The cosine."""
    return elementwise.cos(floats(x))


@public
def tan(x: TensorLike) -> Tensor:
    """The tangent."""
    return sin(x) / cos(x)


@public
def arctan2(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The angle of the point (`x2`, `x1`), in [-π, π]."""
    return elementwise.arctan2(*promoted(x1, x2, floating=True))


@public
def arctan(x: TensorLike) -> Tensor:
    """The inverse of the tangent."""
    return arctan2(x, 1)


@public
def arcsin(x: TensorLike) -> Tensor:
    """The inverse of the sine."""
    x = floats(x)
    return arctan2(x, sqrt((1 - x) * (1 + x)))


@public
def arccos(x: TensorLike) -> Tensor:
    """The inverse of the cosine."""
    x = floats(x)
    return arctan2(sqrt((1 - x) * (1 + x)), x)


@public
def sinh(x: TensorLike) -> Tensor:
    """The hyperbolic sine."""
    x = floats(x)
    return tensor((expm1(widened(x)) - expm1(-widened(x))) / 2, x.dtype)


@public
def cosh(x: TensorLike) -> Tensor:
    """The hyperbolic cosine."""
    x = floats(x)
    return tensor((exp(widened(x)) + exp(-widened(x))) / 2, x.dtype)


@public
def tanh(x: TensorLike) -> Tensor:
    """The hyperbolic tangent."""
    return elementwise.tanh(floats(x))
