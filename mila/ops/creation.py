"""Ops that make tensors from a few numbers. Small results are host constants, which passes can look at."""

import math
from typing import Any

import numpy as np

from mila import allowance, checks, config, dtypes
from mila.backend.core import Spec
from mila.dtypes import DTypeLike
from mila.graph import Readable, Size, Tensor, TensorLike, Variable, elementwise, public
from mila.graph.scope import scope
from mila.graph.sizes import larger
from mila.graph.tensor import SMALL
from mila.ops.indexing import ids_or
from mila.ops.logic import where
from mila.ops.operands import ShapeLike, dtype_or_floatx, lengths, tensor
from mila.ops.shapes import broadcast_to, expand_dims, moveaxis, reshape

__all__ = [
    "arange",
    "eye",
    "full",
    "full_like",
    "identity",
    "linspace",
    "meshgrid",
    "one_hot",
    "ones",
    "ones_like",
    "tri",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


@public
def full(shape: ShapeLike, fill_value: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """A tensor filled with one value, by default as `floatx`."""
    shape, value = lengths(shape), tensor(fill_value, dtype_or_floatx(dtype))
    stands_in = scope.sizes_stand_in or Size in map(type, shape)
    if isinstance(fill_value, int | float) and not stands_in and math.prod(shape) <= SMALL:
        return Tensor.of(np.broadcast_to(value.numpy(), shape))
    return broadcast_to(value, shape)


@public
def zeros(shape: ShapeLike, dtype: DTypeLike = None) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0, dtype)


@public
def ones(shape: ShapeLike, dtype: DTypeLike = None) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1, dtype)


@public
def full_like(x: TensorLike, fill_value: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """One value, in the shape and by default the dtype of `x`."""
    x = x if isinstance(x, Variable) else tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


@public
def zeros_like(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Zeros in the shape and by default the dtype of `x`."""
    return full_like(x, 0, dtype)


@public
def ones_like(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """Ones in the shape and by default the dtype of `x`."""
    return full_like(x, 1, dtype)


@public
def arange(
    start: float | Readable,
    stop: float | Readable | None = None,
    step: float | Readable | None = None,
    dtype: DTypeLike = None,
) -> Tensor:
    """The numbers from `start` up to, and without, `stop`. A single bound is the stop."""
    bounds: tuple[Any, Any] = (0, start) if stop is None else (start, stop)
    first, last, stride = (np.asarray(x).item() for x in (*bounds, 1 if step is None else step))
    if stride == 0:
        raise ValueError("`arange` needs a step other than 0.")
    allowance.spend(int(abs((last - first) / stride)) // 64, "`arange`")
    values = tensor(np.arange(first, last, stride), dtype)
    if Size not in map(type, bounds) or not all(isinstance(x, int) for x in (*bounds, stride)):
        return values
    counted = Tensor(Spec((larger(-((bounds[0] - bounds[1]) // stride), 0),), values.dtype))  # Keeps the formula.
    counted.share(values)
    return counted


@public
def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tensor | tuple[Tensor, Tensor]:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` also their spacing."""
    intervals = checks.integer("linspace", "num", num, least=0) - bool(endpoint)
    given = [x.dtype for x in (start, stop) if isinstance(x, Tensor | Variable) and dtypes.is_float(x.dtype)]
    result = dtypes.promote(*given or [config.floatx()]) if dtype is None else dtypes.standardize(dtype)
    first, last = tensor(start, "float64"), tensor(stop, "float64")
    step = (last - first) / (intervals if intervals > 0 else math.nan)
    counts = expand_dims(arange(num, dtype="float64"), range(1, step.ndim + 1))
    values = where(counts == 0, first, where(counts == intervals, last, first + counts * step))
    values = tensor(moveaxis(values if dtypes.is_float(result) else elementwise.floor(values), 0, axis), result)
    return (values, tensor(step, result if dtypes.is_float(result) else config.floatx())) if retstep else values


def _diagonal_numbers(rows: int, columns: int | None) -> Tensor:
    """Each element's column less its row."""
    rows, columns = lengths((rows, rows if columns is None else columns))
    return arange(columns) - reshape(arange(rows), (rows, 1))


@public
def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Tensor:
    """An (N, M) matrix with ones on the diagonal `k` places above the main one."""
    return tensor(_diagonal_numbers(N, M) == k, dtype_or_floatx(dtype))


@public
def identity(n: int, dtype: DTypeLike = None) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype)


@public
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Tensor:
    """An (N, M) matrix with ones on and below diagonal `k`."""
    return tensor(_diagonal_numbers(N, M) <= k, dtype_or_floatx(dtype))


def _diagonal_numbers_of(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"A triangle needs at least two axes, but got shape {x.shape}.")
    return _diagonal_numbers(*x.shape[-2:])


@public
def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Zeroes what lies above diagonal `k` of the last two axes."""
    x = tensor(x)
    return where(_diagonal_numbers_of(x) <= k, x, False)


@public
def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Zeroes what lies below diagonal `k` of the last two axes."""
    x = tensor(x)
    return where(_diagonal_numbers_of(x) >= k, x, False)


@public
def meshgrid(*x: TensorLike, indexing: str = "xy") -> list[Tensor]:
    """Each vector spread over the grid that all of them span. With `"xy"`, the first two axes are exchanged."""
    axes = list(range(len(x)))
    if checks.one_of("meshgrid", "indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[1::-1]
    vectors = [tensor(vector) for vector in x]
    shape = [vectors[axis].size for axis in axes]
    return [
        broadcast_to(reshape(vector, [-1 if i == axis else 1 for i in range(len(x))]), shape)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


@public
def one_hot(x: TensorLike, num_classes: int, axis: int = -1, dtype: DTypeLike = None, sparse: bool = False) -> Tensor:
    """Adds an axis of classes, with a 1 at each element's class. An element outside the classes gives only zeros."""
    checks.unsupported("one_hot", sparse=sparse)
    classes = arange(checks.integer("one_hot", "num_classes", num_classes))
    labels = expand_dims(ids_or(-1, x, len(classes)), axis)
    spread = reshape(classes, [-1 if i == axis % labels.ndim else 1 for i in range(labels.ndim)])
    return tensor(labels == spread, dtype_or_floatx(dtype))
