"""Roots, exponentials, logarithms and trigonometry. Integers are taken as `floatx`."""

import math

from mila.graph import Tensor, TensorLike, elementwise, public
from mila.graph.primitives import stop_gradient
from mila.ops.arithmetic import maximum, minimum
from mila.ops.logic import isfinite, isinf, where
from mila.ops.operands import floats, promoted, tensor, widened

__all__ = [
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "cbrt",
    "cos",
    "cosh",
    "deg2rad",
    "exp",
    "exp2",
    "expm1",
    "hypot",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "rad2deg",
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
def cbrt(x: TensorLike) -> Tensor:
    """The cube root, also of a negative number."""
    x = floats(x)
    size = abs(widened(x))
    root = size ** (1 / 3)
    error = (root - size / (root * root)) / 3  # A float is not quite a third, which a step of Newton's mends.
    root -= stop_gradient(where(isfinite(error), error, 0))
    return tensor(where(x < 0, -root, root), x.dtype)


@public
def hypot(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`sqrt(x1 ** 2 + x2 ** 2)`, arranged so that the squares cannot overflow or vanish. At 0 its gradient is 0."""
    x1, x2 = promoted(x1, x2, floating=True)
    a, b = abs(widened(x1)), abs(widened(x2))
    is_origin = (a == 0) & (b == 0)
    scale = stop_gradient(where(is_origin, 1, maximum(a, b)))
    length = scale * sqrt(where(is_origin, 1, (a / scale) ** 2 + (b / scale) ** 2))
    return tensor(where(isinf(a) | isinf(b), math.inf, where(is_origin, 0, length)), x1.dtype)


@public
def exp(x: TensorLike) -> Tensor:
    """The exponential."""
    return elementwise.exp(floats(x))


@public
def exp2(x: TensorLike) -> Tensor:
    """`2 ** x`."""
    return 2 ** floats(x)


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
    x = floats(x)
    return tensor(log(tensor(x, "float64")) / math.log(2), x.dtype)  # In float32, that of 8192 would not be 13.


@public
def log10(x: TensorLike) -> Tensor:
    """The logarithm to base 10."""
    x = floats(x)
    return tensor(log(widened(x)) / math.log(10), x.dtype)


@public
def logaddexp(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`log(exp(x1) + exp(x2))`, arranged so that `exp` cannot overflow."""
    x1, x2 = promoted(x1, x2, floating=True)
    return maximum(x1, x2) + log1p(exp(-abs(where(x1 == x2, 0, x1 - x2))))


@public
def logaddexp2(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`log2(2 ** x1 + 2 ** x2)`, arranged so that the powers cannot overflow."""
    x1, x2 = promoted(x1, x2, floating=True)
    a, b = widened(x1), widened(x2)
    return tensor(maximum(a, b) + log1p(exp2(-abs(where(a == b, 0, a - b)))) / math.log(2), x1.dtype)


@public
def deg2rad(x: TensorLike) -> Tensor:
    """Degrees as radians."""
    x = floats(x)
    return tensor(widened(x) * (math.pi / 180), x.dtype)


@public
def rad2deg(x: TensorLike) -> Tensor:
    """Radians as degrees."""
    x = floats(x)
    return tensor(widened(x) * (180 / math.pi), x.dtype)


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


@public
def arcsinh(x: TensorLike) -> Tensor:
    """The inverse of the hyperbolic sine."""
    x = floats(x)
    size, bound = abs(widened(x)), 2.0**30  # From there on it grows as a logarithm, and its square might overflow.
    near = minimum(size, bound)
    y = log1p(near + near * near / (1 + sqrt(1 + near * near))) + log(maximum(size, bound) / bound)
    return tensor(where(x < 0, -y, y), x.dtype)


@public
def arccosh(x: TensorLike) -> Tensor:
    """The inverse of the hyperbolic cosine."""
    x = floats(x)
    return tensor(2 * arcsinh(sqrt((widened(x) - 1) / 2)), x.dtype)


@public
def arctanh(x: TensorLike) -> Tensor:
    """The inverse of the hyperbolic tangent."""
    x = floats(x)
    return tensor((log1p(widened(x)) - log1p(-widened(x))) / 2, x.dtype)
