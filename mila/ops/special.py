"""Special functions, to about the precision of their dtype. Integers are taken as `floatx`."""

import math

from mila.backend.contracts.primitives import broadcast_shapes
from mila.graph import Tensor, TensorLike, elementwise, public
from mila.graph.op import Gradients, composite, same_as_input
from mila.graph.primitives import stop_gradient
from mila.ops import reductions
from mila.ops.arithmetic import minimum, sign
from mila.ops.control import while_loop
from mila.ops.creation import ones_like
from mila.ops.functions import exp, log, log1p, sin, sqrt
from mila.ops.logic import isinf, where
from mila.ops.operands import floats, promoted, tensor, widened
from mila.ops.shapes import broadcast_to

__all__ = ["erf", "erfc", "erfinv", "gammainc", "i0", "lgamma", "sinc"]

_ROOT_OF_PI = math.sqrt(math.pi)
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
"""`B(2k) / (2k (2k - 1))`, from k = 7 down to 1. That is enough for float64 from `_STIRLING_START` on."""
_STIRLING_START = 10
_NEARLY_NORMAL = 1e5
"""From this shape on, the cube root of a gamma variable is normal to within 1e-7."""


@public
def erf(x: TensorLike) -> Tensor:
    """The error function."""
    return elementwise.erf(floats(x))


@public
def erfc(x: TensorLike) -> Tensor:
    """`1 - erf(x)`, accurate where that is tiny."""
    return elementwise.erfc(floats(x))


@composite(same_as_input)
def _erfinv(x: Tensor) -> Tensor:
    """Winitzki's guess is within 0.2%, and each step of Halley's method triples its digits."""
    size = abs(x)
    depth = log1p(-size) + log1p(size)
    middle = 2 / (math.pi * 0.147) + depth / 2
    y = where(size < 0.1, size * _ROOT_OF_PI / 2, sqrt(sqrt(middle * middle - depth / 0.147) - middle))
    for _ in range(3):
        step = where(size < 0.5, erf(y) - size, (1 - size) - erfc(y)) * (exp(y * y) * (_ROOT_OF_PI / 2))
        y -= step / (1 + y * step)
    return sign(x) * where(size == 1, math.inf, y)


@_erfinv.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return (dy * (_ROOT_OF_PI / 2) * exp(y * y),)


@public
def erfinv(x: TensorLike) -> Tensor:
    """The inverse of `erf`."""
    x = floats(x)
    return tensor(_erfinv(widened(x)), x.dtype)


def _sin_of_half_turns(x: Tensor) -> Tensor:
    """`sin(πx)`. Taking out the nearest integer first is exact."""
    nearest = elementwise.round(x)
    return sin(math.pi * (x - nearest)) * (1 - 2 * (nearest % 2))


@public
def sinc(x: TensorLike) -> Tensor:
    """`sin(πx) / (πx)`, and 1 at 0."""
    x = floats(x)
    is_near = abs(x) < 0.05  # There the gradient of the quotient would cancel.
    square = (math.pi * where(is_near, widened(x), 0)) ** 2
    far = where(is_near, 1, widened(x))
    series = ones_like(square)
    for k in range(10, 0, -2):
        series = 1 - series * square / (k * (k + 1))
    return tensor(where(is_near, series, _sin_of_half_turns(far) / math.pi / far), x.dtype)


@public
def i0(x: TensorLike) -> Tensor:
    """The modified Bessel function of the first kind and of order 0."""
    x = floats(x)
    size = abs(widened(x))
    is_near = size < 20
    quarter_square, far = where(is_near, size / 2, 0) ** 2, where(is_near, 20, size)
    series = asymptotic = ones_like(size)
    for k in range(35, 0, -1):
        series = 1 + series * quarter_square / k**2
    for k in range(24, 0, -1):
        asymptotic = 1 + asymptotic * ((2 * k - 1) ** 2 / (8 * k)) / far
    half = exp(far / 2)
    large = where(isinf(far), far, half * (asymptotic / sqrt(2 * math.pi * far)) * half)
    return tensor(where(is_near, series, large), x.dtype)


@public
def lgamma(x: TensorLike) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    x = floats(x)
    wide = tensor(x, "float64")  # Its terms cancel near 1 and 2.
    is_reflected = wide < 0
    positive = where(is_reflected, 1 - wide, wide)
    is_raised = positive < _STIRLING_START
    small, z = where(is_raised, positive, 1), where(is_raised, positive + _STIRLING_START, positive)
    rising, series = small, tensor(0, "float64")
    for k in range(1, _STIRLING_START):
        rising *= small + k
    for coefficient in _STIRLING:
        series = series / (z * z) + coefficient
    y = (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series / z - log(where(is_raised, rising, 1))
    sine = _sin_of_half_turns(where(is_reflected, wide, 0.5))
    y = where(is_reflected, math.log(math.pi) - log(abs(sine)) - y, y)
    y -= stop_gradient(where((wide == 1) | (wide == 2), y, 0))
    return tensor(where(isinf(wide), math.inf, y), x.dtype)


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return exp(where(a == 1, 0, (a - 1) * log(x)) - x - lgamma(a))


@composite(same_as_input)
def _gammainc(a: Tensor, x: Tensor) -> Tensor:
    """A series of positive terms, up to where the result has become 1."""
    is_full, is_normal = x > a + 9 * sqrt(a) + 40, a > _NEARLY_NORMAL
    bound = where(is_full | is_normal | ~(a >= 0) | ~(x > 0), 0, x)

    def advance(denominator: Tensor, term: Tensor, total: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        term *= bound / denominator
        return denominator + 1, term, total + term

    first = a + 1, ones_like(a), ones_like(a)
    *_, total = while_loop(lambda _, term, total: reductions.any(term > 1e-17 * total), advance, first)
    normal = erfc(tensor((1 - 1 / (9 * a) - (x / a) ** (1 / 3)) * sqrt(4.5 * a), "float32")) / 2
    y = where(is_full, 1, where(is_normal, normal, minimum(total * _gamma_density(a + 1, x), 1)))
    return where(a < 0, math.nan, y)


@_gammainc.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, x: Tensor) -> Gradients:
    """That of `a` has no closed form. A central difference in float64 gives about eight digits."""
    step = stop_gradient(minimum(a, sqrt(a))) * 1e-4
    return dy * (_gammainc(a + step, x) - _gammainc(a - step, x)) / (2 * step), dy * _gamma_density(a, x)


@public
def gammainc(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The regularized lower incomplete gamma function: how likely a gamma draw of shape `x1` is to be below `x2`."""
    a, x = promoted(x1, x2, floating=True)
    shape = broadcast_shapes(a.shape, x.shape)
    return tensor(_gammainc(*(broadcast_to(tensor(each, "float64"), shape) for each in (a, x))), a.dtype)
