"""Order statistics over some axes, by default all. Several quantiles lie along new leading axes."""

import math
from collections.abc import Callable

from mila import checks, dtypes
from mila.graph import Tensor, TensorLike, elementwise, faults, public
from mila.graph.primitives import pick
from mila.ops import reductions
from mila.ops.arithmetic import clip
from mila.ops.creation import arange
from mila.ops.joining import pad
from mila.ops.logic import isnan, where
from mila.ops.operands import Axes, floats, many_axes, tensor, widened
from mila.ops.shapes import moveaxis, ravel, reshape
from mila.ops.sorting import argsort

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

_METHODS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda position: position,
    "lower": elementwise.floor,
    "higher": elementwise.ceil,
    "nearest": elementwise.round,
    "midpoint": lambda position: (elementwise.floor(position) + elementwise.ceil(position)) / 2,
}
"""Each moves a position among the sorted values. One that stays between two of them mixes those."""


def _fractions(name: str, q: TensorLike, whole: int) -> Tensor:
    """Python's numbers keep their precision, which decides on which side of an element a position falls."""
    q = widened(floats(q)) if getattr(q, "dtype", "float64") != "float64" else tensor(q, "float64")
    message = f"`{name}` needs `q` from 0 to {whole}, but got <value>."
    if q.host is None:
        faults.require((q >= 0) & (q <= whole), message, q)
    elif outside := [value for value in q.host.flat if not 0 <= value <= whole]:
        raise ValueError(message.replace("<value>", str(outside[0])))
    return q / whole


def _quantile(
    name: str,
    x: TensorLike,
    q: TensorLike,
    axis: Axes,
    method: str,
    keepdims: bool,
    *,
    whole: int = 1,
    skips_nan: bool = False,
) -> Tensor:
    move = _METHODS[checks.one_of(name, "method", method, _METHODS)]
    x, fractions = tensor(x), _fractions(name, q, whole)
    dtype, axes = floats(x).dtype, many_axes(axis, x.ndim)
    kept = [length for i, length in enumerate(x.shape) if i not in axes]
    length = math.prod(x.shape[i] for i in axes)
    rows = reshape(moveaxis(x, axes, range(-len(axes), 0)), (math.prod(kept), length))
    rows = widened(rows) if dtypes.is_float(x.dtype) else tensor(rows, "float64")
    if not length:
        rows = pad(rows, ((0, 0), (0, 1)), constant_values=math.nan)
    counts, order = reductions.sum(~isnan(rows), 1, keepdims=True), argsort(rows)
    position = move(ravel(fractions) * (counts - 1))

    starts = arange(rows.shape[0])[:, None] * rows.shape[1]

    def ranked(rank: Tensor) -> Tensor:
        places = pick(ravel(order), starts + clip(tensor(rank, "int32"), 0, rows.shape[1] - 1), 0)
        return pick(ravel(rows), starts + places, 0)

    low, high = ranked(elementwise.floor(position)), ranked(elementwise.ceil(position))
    weight = tensor(position - elementwise.floor(position), rows.dtype)
    y = where(low == high, low, low * (1 - weight) + high * weight)
    if not skips_nan:
        y = where(counts < length, math.nan, y)
    shape = [1 if i in axes else length for i, length in enumerate(x.shape)] if keepdims else kept
    return tensor(reshape(y.T, (*fractions.shape, *shape)), dtype)


@public
def quantile(x: TensorLike, q: TensorLike, axis: Axes = None, method: str = "linear", keepdims: bool = False) -> Tensor:
    """The value above the fraction `q` of the elements. `method` is linear, lower, higher, nearest or midpoint."""
    return _quantile("quantile", x, q, axis, method, keepdims)


@public
def percentile(
    x: TensorLike, q: TensorLike, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile` with `q` from 0 to 100."""
    return _quantile("percentile", x, q, axis, method, keepdims, whole=100)


@public
def median(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The middle element, or the mean of the two in the middle."""
    return _quantile("median", x, 0.5, axis, "linear", keepdims)


@public
def nanquantile(
    x: TensorLike, q: TensorLike, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile`, leaving out NaN."""
    return _quantile("nanquantile", x, q, axis, method, keepdims, skips_nan=True)


@public
def nanpercentile(
    x: TensorLike, q: TensorLike, axis: Axes = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`percentile`, leaving out NaN."""
    return _quantile("nanpercentile", x, q, axis, method, keepdims, whole=100, skips_nan=True)


@public
def nanmedian(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`median`, leaving out NaN."""
    return _quantile("nanmedian", x, 0.5, axis, "linear", keepdims, skips_nan=True)
