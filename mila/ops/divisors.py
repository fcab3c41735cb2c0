"""Common divisors and multiples of integers."""

import math

from mila.graph import Tensor, TensorLike, public
from mila.ops.logic import where
from mila.ops.operands import whole

__all__ = ["gcd", "lcm"]

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@public
def gcd(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The greatest common divisor."""
    a, b = map(abs, whole(x1, x2))
    for _ in range(2 + int(math.log(256**a.spec.itemsize, _GOLDEN_RATIO))):  # Fibonacci's numbers take Euclid longest.
        is_done = b == 0
        a, b = where(is_done, a, b), a % where(is_done, 1, b)
    return abs(a)


@public
def lcm(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The least common multiple."""
    a, b = whole(x1, x2)
    divisor = gcd(a, b)
    return abs(a // where(divisor == 0, 1, divisor) * b)
