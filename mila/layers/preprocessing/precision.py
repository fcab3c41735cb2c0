"""Conversions that keep every value, or raise."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mila import dtypes, ops
from mila.graph import Tensor, rounding
from mila.graph.faults import require
from mila.graph.text import is_missing

_ROUND = "Round or fill such values first."


def exactly(owner: str, values: ArrayLike, dtype: DTypeLike, advice: str = _ROUND) -> NDArray[Any]:
    """The values as an array of `dtype`. Only a float may be rounded, to another float."""
    wanted = np.dtype(dtype)
    if wanted.kind in "OSU":
        return np.asarray(values, wanted)
    given = np.asarray(values)
    if given.dtype.kind == "O":
        given = np.array([np.nan if is_missing(item) else item for item in given.flat]).reshape(given.shape)
    if given.dtype == wanted or given.dtype.kind in "OSU":
        try:
            return given.astype(wanted, copy=False)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"{owner} got a value that {wanted} cannot hold: {error}. {advice}") from None
    with np.errstate(invalid="ignore", over="ignore"):
        array = given.astype(wanted)
        if wanted.kind in "biu":
            lost = array != given
        elif given.dtype.kind in "biu":
            lost = array.astype(given.dtype) != given
        else:
            lost = np.isinf(array) & np.isfinite(given)
    if lost.any():
        raise ValueError(f"{owner} got {given[lost][0]}, which {wanted} cannot hold. {advice}")
    return array


def integers(owner: str, values: object) -> NDArray[np.int64]:
    """Ids on the host as int64. Floats must be whole, and too small to have been rounded."""
    given = np.asarray(values)
    ids, dtype = exactly(owner, given, "int64"), given.dtype.name
    if dtypes.is_float(dtype) and (large := ids[abs(ids) >= dtypes.first_ambiguous(dtype)]).size:
        raise ValueError(_rounded(owner, large[0], dtype))
    return ids


def whole(owner: str, x: Tensor, largest: float) -> Tensor:
    """Ids as integers. It is a fault if floats have fractions, or may be rounded where ids up to `largest` matter."""
    x = rounding.exact(x)
    if dtypes.is_float(x.dtype):
        require((ops.floor(x) == x) & ops.isfinite(x), f"{owner} takes integers, but got <value>. {_ROUND}", x)
        if largest >= (limit := dtypes.first_ambiguous(x.dtype)):
            require(ops.abs(x) < limit, _rounded(owner, "<value>", x.dtype), x)
    return x if dtypes.is_integer(x.dtype) else ops.cast(x, "int64")


def _rounded(owner: str, value: object, dtype: str) -> str:
    return (
        f"{owner} got {value} as {dtype}, which rounds integers of that size. Keep them integers all the way, in the "
        "data and with `Input(..., dtype='int64')`."
    )
