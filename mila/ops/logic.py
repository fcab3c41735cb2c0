"""Comparisons, boolean algebra and selection."""

import math
from collections.abc import Sequence

import numpy as np

from mila.graph import Tensor, TensorLike, elementwise, public
from mila.ops.operands import floats, known, promoted, tensor

__all__ = [
    "equal",
    "greater",
    "greater_equal",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "not_equal",
    "select",
    "where",
]


@public
def where(condition: TensorLike, x1: TensorLike | None = None, x2: TensorLike | None = None) -> Tensor:
    """`x1` where the condition holds, else `x2`. Without them, eagerly only, the indices at which it holds."""
    if x1 is None and x2 is None:
        return tensor(np.nonzero(known("where", tensor(condition, "bool"), "Pass `x1` and `x2` to choose from")))
    if x1 is None or x2 is None:
        raise ValueError("`where` needs both `x1` and `x2`, or neither.")
    return elementwise.where(tensor(condition, "bool"), *promoted(x1, x2))


@public
def select(condlist: Sequence[TensorLike], choicelist: Sequence[TensorLike], default: TensorLike = 0) -> Tensor:
    """For each element, the choice of the first condition that holds, or else `default`."""
    if not 0 < len(condlist) == len(choicelist):
        raise ValueError(
            f"`select` needs a choice for each of 1 or more conditions, but got {len(choicelist)} for {len(condlist)}."
        )
    *choices, result = promoted(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


@public
def equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 == x2`."""
    return elementwise.equal(*promoted(x1, x2))


@public
def not_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 != x2`."""
    return elementwise.not_equal(*promoted(x1, x2))


@public
def less(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 < x2`."""
    return elementwise.less(*promoted(x1, x2))


@public
def less_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 <= x2`."""
    return elementwise.less_equal(*promoted(x1, x2))


@public
def greater(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 > x2`."""
    return less(x2, x1)


@public
def greater_equal(x1: TensorLike, x2: TensorLike) -> Tensor:
    """`x1 >= x2`."""
    return less_equal(x2, x1)


@public
def isclose(x1: TensorLike, x2: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `|x1 - x2| <= atol + rtol * |x2|`."""
    x1, x2 = promoted(x1, x2, floating=True)
    close = (x1 == x2) | ((abs(x1 - x2) <= atol + rtol * abs(x2)) & isfinite(x2))
    return close | (isnan(x1) & isnan(x2)) if equal_nan else close


@public
def isnan(x: TensorLike) -> Tensor:
    """Whether each element is NaN."""
    x = tensor(x)
    return not_equal(x, x)


@public
def isinf(x: TensorLike) -> Tensor:
    """Whether each element is an infinity."""
    return abs(floats(x)) == math.inf


@public
def isposinf(x: TensorLike) -> Tensor:
    """Whether each element is the positive infinity."""
    return floats(x) == math.inf


@public
def isneginf(x: TensorLike) -> Tensor:
    """Whether each element is the negative infinity."""
    return floats(x) == -math.inf


@public
def isfinite(x: TensorLike) -> Tensor:
    """Whether each element is neither an infinity nor NaN."""
    return abs(floats(x)) < math.inf


@public
def logical_and(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Whether both are nonzero."""
    return elementwise.logical_and(tensor(x1, "bool"), tensor(x2, "bool"))


@public
def logical_or(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Whether either is nonzero."""
    return elementwise.logical_or(tensor(x1, "bool"), tensor(x2, "bool"))


@public
def logical_xor(x1: TensorLike, x2: TensorLike) -> Tensor:
    """Whether exactly one is nonzero."""
    return not_equal(tensor(x1, "bool"), tensor(x2, "bool"))


@public
def logical_not(x: TensorLike) -> Tensor:
    """Whether each element is zero."""
    return elementwise.logical_not(tensor(x, "bool"))
