"""Signs, and the parts of a complex number, which for mila's tensors is always real."""

import math

from mila.graph import Tensor, TensorLike, public
from mila.graph.primitives import stop_gradient
from mila.ops.creation import ones_like, zeros_like
from mila.ops.logic import isnan, where
from mila.ops.operands import floats, promoted, tensor

__all__ = ["angle", "conj", "conjugate", "copysign", "fabs", "heaviside", "imag", "isreal", "real", "signbit"]


@public
def fabs(x: TensorLike) -> Tensor:
    """The magnitude, as a float."""
    return abs(floats(x))


@public
def signbit(x: TensorLike) -> Tensor:
    """Whether each element is negative or -0.0. NaN counts as positive."""
    x = stop_gradient(floats(x))
    return (x < 0) | (1 / x < 0)


@public
def copysign(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`."""
    x1, x2 = promoted(x1, x2, floating=True)
    return where(signbit(x2), -abs(x1), abs(x1))


@public
def heaviside(x1: TensorLike, x2: TensorLike) -> Tensor:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is 0."""
    x1, x2 = promoted(x1, x2, floating=True)
    return where(x1 == 0, x2, where(isnan(x1), x1, x1 > 0))


@public
def angle(x: TensorLike) -> Tensor:
    """π for a negative number, and else 0."""
    x = floats(x)
    return where(isnan(x), x, tensor(signbit(x), x.dtype) * math.pi)


@public
def real(x: TensorLike) -> Tensor:
    """The tensor itself."""
    return tensor(x)


@public
def conjugate(x: TensorLike) -> Tensor:
    """The tensor itself."""
    return tensor(x)


@public
def imag(x: TensorLike) -> Tensor:
    """Zeros."""
    return zeros_like(x)


@public
def isreal(x: TensorLike) -> Tensor:
    """True for each element."""
    return ones_like(x, "bool")


conj = conjugate
