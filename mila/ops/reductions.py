"""Sums, extremes and statistics over some axes, by default all. `keepdims` leaves those axes in, with length 1."""

import math
import operator
from contextlib import nullcontext
from functools import partial

from mila import config, dtypes
from mila.dtypes import DTypeLike
from mila.graph import Tensor, TensorLike, elementwise, primitives, public, sharing
from mila.graph.op import Single
from mila.ops.functions import exp, log, sqrt
from mila.ops.logic import isclose, isfinite, where
from mila.ops.operands import LARGEST_HALF, Axes, along, floats, many_axes, numeric, promoted, tensor, widened
from mila.ops.overflow import narrowed, unwrapped

__all__ = [
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "average",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "logsumexp",
    "max",
    "mean",
    "min",
    "moments",
    "prod",
    "ptp",
    "std",
    "sum",
    "var",
]

_COUNTING = {"bool": "int32", "int8": "int32", "int16": "int32", "uint8": "uint32", "uint16": "uint32"}
"""The dtypes in which narrow ones are summed."""


def _reduce(kind: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    if x.dtype == "bool":
        return tensor(_reduce(kind, numeric(x), axis, keepdims), "bool")
    return _shaped(primitives.reduce_axes(x, kind, many_axes(axis, x.ndim)), x, axis, keepdims)


def _shaped(result: Tensor, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """`result` in the shape that reducing `x` gives."""
    axes = many_axes(axis, x.ndim)
    shape = tuple(1 if i in axes else length for i, length in enumerate(x.shape) if keepdims or i not in axes)
    return primitives.as_shape(result, shape)


def _summable(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    x = tensor(x, dtype)
    return tensor(x, _COUNTING.get(x.dtype))


def _holds_flags(x: Tensor) -> bool:
    """Booleans, or a cast of them. Their sum needs no check for overflow."""
    source = x.node.inputs[0] if x.node and x.node.op is elementwise.cast else x
    return source.dtype == "bool"


@public
def sum(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum. Booleans and small integers are summed in 32 bits."""
    x, total = tensor(x), partial(_reduce, "sum", axis=axis, keepdims=keepdims)
    return total(_summable(x)) if _holds_flags(x) else unwrapped("sum", total, _summable(x))


@public
def prod(x: TensorLike, axis: Axes = None, keepdims: bool = False, dtype: DTypeLike = None) -> Tensor:
    """The product."""
    product = unwrapped("prod", partial(_reduce, "prod", axis=axis, keepdims=keepdims), _summable(x, dtype))
    return product if dtype is None else narrowed("prod", product, dtypes.standardize(dtype))


def _running(name: str, op: Single, x: Tensor, axis: int | None) -> Tensor:
    x, axis = along(x, axis)
    return op(numeric(x), axis=axis) if x.dtype == "bool" else unwrapped(name, partial(op, axis=axis), x)


@public
def cumsum(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """The running sum along an axis, or along the flattened tensor."""
    return _running("cumsum", primitives.cumsum, tensor(x, dtype), axis)


@public
def cumprod(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """The running product along an axis, or along the flattened tensor."""
    return _running("cumprod", primitives.cumprod, tensor(x, dtype), axis)


def _extreme(kind: str, x: Tensor, axis: Axes, keepdims: bool, initial: float | None) -> Tensor:
    if initial is None:
        return _reduce(kind, x, axis, keepdims)
    if x.size == 0:
        return tensor(sum(x, axis, keepdims) + initial, x.dtype)
    found, bound = _reduce(kind, x, axis, keepdims), tensor(initial, x.dtype)
    return where(found < bound if kind == "max" else found > bound, bound, found)


@public
def max(x: TensorLike, axis: Axes = None, keepdims: bool = False, initial: float | None = None) -> Tensor:
    """The largest element, or `initial` if that is larger. Equal elements share the gradient."""
    return _extreme("max", tensor(x), axis, keepdims, initial)


@public
def min(x: TensorLike, axis: Axes = None, keepdims: bool = False, initial: float | None = None) -> Tensor:
    """The smallest element, or `initial` if that is smaller. Equal elements share the gradient."""
    return _extreme("min", tensor(x), axis, keepdims, initial)


@public
def ptp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element less the smallest."""
    return unwrapped("ptp", operator.sub, max(x, axis, keepdims), min(x, axis, keepdims))


@public
def argmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 position of the first largest element."""
    x = _summable(x)
    rows, position = along(x, axis)
    return _shaped(primitives.argmax(rows, axis=position), x, axis, keepdims)


@public
def argmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 position of the first smallest element."""
    x = tensor(x)
    return argmax(-x if dtypes.is_float(x.dtype) else -1 - tensor(x, "int64"), axis, keepdims)


@public
def count_nonzero(x: TensorLike, axis: Axes = None) -> Tensor:
    """How many elements are not zero."""
    return sum(tensor(x, "bool"), axis)


@public
def any(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return sum(tensor(x, "bool"), axis, keepdims) > 0


@public
def all(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return sum(tensor(x) == 0, axis, keepdims) == 0


@public
def allclose(x1: TensorLike, x2: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds for all elements."""
    return all(isclose(x1, x2, rtol, atol, equal_nan))


def unrounded(x: TensorLike) -> tuple[Tensor, str]:
    """As floats that hold its values and their sum, and the dtype of a statistic of them."""
    x = tensor(x)
    if dtypes.is_float(x.dtype):
        return widened(x), x.dtype
    dtype = config.floatx()
    needs_64_bits = x.spec.itemsize >= 4 or dtype == "float64"
    return tensor(x, "float64" if needs_64_bits else "float32"), dtype


@public
def mean(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean, as a float."""
    wide, dtype = unrounded(x)
    count = math.prod(wide.shape[i] for i in many_axes(axis, wide.ndim))
    return tensor(sum(wide, axis, keepdims) / count, dtype)


@public
def average(x: TensorLike, axis: Axes = None, weights: TensorLike | None = None) -> Tensor:
    """The weighted mean. `weights` has the shape of `x`, or is a vector along the one `axis`."""
    if weights is None:
        return mean(x, axis)
    x, weights = promoted(x, weights, floating=True)
    axes = many_axes(axis, x.ndim)
    if weights.shape != x.shape:
        if len(axes) != 1 or weights.shape != (x.shape[axes[0]],):
            raise ValueError(f"Weights of shape {weights.shape} fit neither shape {x.shape} nor its axis {axis}.")
        weights = primitives.as_shape(weights, tuple(n if i in axes else 1 for i, n in enumerate(x.shape)))
    return tensor(sum(widened(x) * weights, axes) / sum(widened(weights), axes), x.dtype)


@public
def moments(x: TensorLike, axes: Axes, keepdims: bool = False, synchronized: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the variance. With `synchronized`, in a step that ranks share, those of the whole batch.

    A variance that float16 cannot hold becomes its largest number.
    """
    x = floats(x)
    with sharing.own_rows() if synchronized else nullcontext():
        means, variances = mean(widened(x), axes, keepdims), var(widened(x), axes, keepdims)
        if synchronized:
            means, variances = sharing.moments(means, variances)
    if x.dtype == "float16":
        variances = where(variances > LARGEST_HALF, LARGEST_HALF, variances)
    return tensor(means, x.dtype), tensor(variances, x.dtype)


def _variance(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    return mean((x - mean(x, axis, keepdims=True)) ** 2, axis, keepdims)


@public
def var(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean squared distance from the mean."""
    wide, dtype = unrounded(x)
    return tensor(_variance(wide, axis, keepdims), dtype)


@public
def std(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    wide, dtype = unrounded(x)
    return tensor(root(_variance(wide, axis, keepdims)), dtype)


def root(total: Tensor, order: float = 2) -> Tensor:
    """The root of a sum of powers. Where all of those are 0, their gradient is 0 rather than NaN."""
    is_zero = total == 0
    safe = where(is_zero, 1, total)
    return where(is_zero, 0, sqrt(safe) if order == 2 else safe ** (1 / order))


def finite_peak(x: Tensor, axis: Axes) -> Tensor:
    """What to subtract from `x` so that its exponentials cannot overflow."""
    peak = max(primitives.stop_gradient(x), axis, keepdims=True)
    return where(isfinite(peak), peak, 0)


@public
def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, arranged so that `exp` cannot overflow."""
    x = floats(x)
    wide = widened(x)
    peak = finite_peak(wide, axis)
    return tensor(_shaped(log(sum(exp(wide - peak), axis, keepdims=True)) + peak, x, axis, keepdims), x.dtype)


amax, amin = max, min
