"""Reductions that leave out NaN. Those elements get a gradient of 0."""

import math
from collections.abc import Callable

from mila import dtypes
from mila.dtypes import DTypeLike
from mila.graph import Tensor, TensorLike, public
from mila.ops import reductions
from mila.ops.arithmetic import maximum
from mila.ops.logic import isnan, where
from mila.ops.operands import Axes, tensor

__all__ = [
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
]


def _filled(x: TensorLike, value: float) -> Tensor:
    x = tensor(x)
    return where(isnan(x), value, x) if dtypes.is_float(x.dtype) else x


def _or_nan(y: Tensor, x: TensorLike, axis: Axes, keepdims: bool) -> Tensor:
    """A statistic of `x`, but NaN where it had no number to go by."""
    return where(reductions.all(isnan(x), axis, keepdims), math.nan, y) if dtypes.is_float(y.dtype) else y


@public
def nansum(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`sum`, leaving out NaN."""
    return reductions.sum(_filled(x, 0), axis, keepdims)


@public
def nanprod(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`prod`, leaving out NaN."""
    return reductions.prod(_filled(x, 1), axis, keepdims)


@public
def nancumsum(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """`cumsum`, leaving out NaN."""
    return reductions.cumsum(_filled(x, 0), axis, dtype)


@public
def nancumprod(x: TensorLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
    """`cumprod`, leaving out NaN."""
    return reductions.cumprod(_filled(x, 1), axis, dtype)


@public
def nanmax(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`max`, leaving out NaN."""
    return _or_nan(reductions.max(_filled(x, -math.inf), axis, keepdims), x, axis, keepdims)


@public
def nanmin(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`min`, leaving out NaN."""
    return _or_nan(reductions.min(_filled(x, math.inf), axis, keepdims), x, axis, keepdims)


def _position(extreme: Callable[..., Tensor], x: TensorLike, axis: int | None, keepdims: bool) -> Tensor:
    is_extreme = extreme(x, axis, keepdims=True) == tensor(x)
    return where(reductions.any(is_extreme, axis, keepdims), reductions.argmax(is_extreme, axis, keepdims), -1)


@public
def nanargmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """`argmax`, leaving out NaN. It is -1 where there is nothing else."""
    return _position(nanmax, x, axis, keepdims)


@public
def nanargmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """`argmin`, leaving out NaN. It is -1 where there is nothing else."""
    return _position(nanmin, x, axis, keepdims)


def _mean(x: Tensor, counts: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """Over the elements for which `counts` holds. It is 0 if there are none, so that no gradient is NaN."""
    return reductions.sum(where(counts, x, 0), axis, keepdims) / maximum(reductions.sum(counts, axis, keepdims), 1)


def _variance(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    counts = ~isnan(x)
    return _mean(where(counts, x - _mean(x, counts, axis, keepdims=True), 0) ** 2, counts, axis, keepdims)


@public
def nanmean(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`mean`, leaving out NaN."""
    wide, dtype = reductions.unrounded(x)
    return tensor(_or_nan(_mean(wide, ~isnan(wide), axis, keepdims), wide, axis, keepdims), dtype)


@public
def nanvar(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`var`, leaving out NaN."""
    wide, dtype = reductions.unrounded(x)
    return tensor(_or_nan(_variance(wide, axis, keepdims), wide, axis, keepdims), dtype)


@public
def nanstd(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`std`, leaving out NaN."""
    wide, dtype = reductions.unrounded(x)
    return tensor(_or_nan(reductions.root(_variance(wide, axis, keepdims)), wide, axis, keepdims), dtype)
