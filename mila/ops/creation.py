"""Ops that make tensors from a few numbers. Small results are host constants, which passes can look at."""

import math
from typing import Any

import numpy as np

from mila import checks, config, dtypes
from mila.backend.core import Spec
from mila.dtypes import DTypeLike
from mila.graph import Readable, Size, Tensor, TensorLike, Variable, elementwise, faults, public
from mila.graph.scope import scope
from mila.graph.sizes import larger
from mila.graph.tensor import SMALL
from mila.ops.indexing import ids_or
from mila.ops.joining import pad
from mila.ops.logic import where
from mila.ops.operands import ShapeLike, dtype_or_floatx, lengths, tensor
from mila.ops.reductions import cumprod
from mila.ops.shapes import broadcast_to, expand_dims, moveaxis, ravel, reshape
from mila.registry import allowance

__all__ = [
    "arange",
    "diagflat",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "geomspace",
    "identity",
    "linspace",
    "logspace",
    "meshgrid",
    "one_hot",
    "ones",
    "ones_like",
    "tri",
    "tril",
    "triu",
    "vander",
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
def empty(shape: ShapeLike, dtype: DTypeLike = None) -> Tensor:
    """Zeros, since a tensor cannot be filled in later."""
    return zeros(shape, dtype)


@public
def empty_like(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """`zeros_like`, since a tensor cannot be filled in later."""
    return zeros_like(x, dtype)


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
    count = larger(-((bounds[0] - bounds[1]) // stride), 0)  # Keeps the formula of a stand-in size.
    counted = Tensor(Spec((count,), values.dtype))
    counted.share(values)
    return counted


def _dtype_between(start: TensorLike, stop: TensorLike, dtype: DTypeLike) -> str:
    if dtype is not None:
        return dtypes.standardize(dtype)
    given = [x.dtype for x in (start, stop) if isinstance(x, Tensor | Variable) and dtypes.is_float(x.dtype)]
    return dtypes.promote(*given) if given else config.floatx()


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
    count = checks.integer("linspace", "num", num, least=0)
    intervals = count - 1 if endpoint else count
    result = _dtype_between(start, stop, dtype)
    first, last = tensor(start, "float64"), tensor(stop, "float64")
    step = (last - first) / (intervals if intervals > 0 else math.nan)
    counts = expand_dims(arange(num, dtype="float64"), range(1, step.ndim + 1))
    values = where(counts == 0, first, where(counts == intervals, last, first + counts * step))
    values = tensor(moveaxis(values if dtypes.is_float(result) else elementwise.floor(values), 0, axis), result)
    if not retstep:
        return values
    return values, tensor(step, result if dtypes.is_float(result) else config.floatx())


@public
def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tensor:
    """`num` powers of `base`, with evenly spaced exponents from `start` to `stop`."""
    exponents = tensor(linspace(start, stop, num, endpoint, dtype="float64", axis=axis))
    return tensor(base**exponents, _dtype_between(start, stop, dtype))


@public
def geomspace(
    start: TensorLike, stop: TensorLike, num: int = 50, endpoint: bool = True, dtype: DTypeLike = None, axis: int = 0
) -> Tensor:
    """`num` values from `start` to `stop`, each the same multiple of the one before."""
    first, last = tensor(start, "float64"), tensor(stop, "float64")
    is_possible = ((first > 0) & (last > 0)) | ((first < 0) & (last < 0))
    faults.require(is_possible, "`geomspace` needs `start` and `stop` to have one sign, and not to be 0.")
    shares = expand_dims(linspace(0, 1, num, endpoint, dtype="float64"), range(1, is_possible.ndim + 1))
    sizes = abs(first) ** (1 - shares) * abs(last) ** shares
    values = moveaxis(where(first < 0, -sizes, sizes), 0, axis)
    result = _dtype_between(start, stop, dtype)
    return tensor(values if dtypes.is_float(result) else values * (1 + 1e-14), result)  # 99.99... must become 100.


@public
def vander(x: TensorLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """A column for each of the first `N` powers of a vector, by default the highest first."""
    x = tensor(x)
    if x.ndim != 1:
        raise ValueError(f"`vander` needs a vector, but got shape {x.shape}.")
    exponents = arange(x.size if N is None else checks.integer("vander", "N", N, least=0))
    powers = cumprod(where(exponents == 0, True, x[:, None]), 1)
    return powers if increasing else powers[:, ::-1]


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
def diagflat(x: TensorLike, k: int = 0) -> Tensor:
    """The matrix with all elements of `x` on the diagonal `k` places above the main one."""
    values, above, below = ravel(x), max(k, 0), max(-k, 0)
    return pad(where(_diagonal_numbers(values.size, None) == 0, values, False), ((below, above), (above, below)))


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
        axes[:2] = reversed(axes[:2])
    vectors = [tensor(vector) for vector in x]
    shape = [vectors[axis].size for axis in axes]
    return [broadcast_to(_lying_along(vector, axis, len(x)), shape) for vector, axis in zip(vectors, axes, strict=True)]


def _lying_along(vector: Tensor, axis: int, ndim: int) -> Tensor:
    return reshape(vector, [-1 if i == axis else 1 for i in range(ndim)])


@public
def one_hot(x: TensorLike, num_classes: int, axis: int = -1, dtype: DTypeLike = None, sparse: bool = False) -> Tensor:
    """Adds an axis of classes, with a 1 at each element's class. An element outside the classes gives only zeros."""
    checks.unsupported("one_hot", sparse=sparse)
    classes = arange(checks.integer("one_hot", "num_classes", num_classes))
    labels = expand_dims(ids_or(-1, x, len(classes)), axis)
    return tensor(labels == _lying_along(classes, axis % labels.ndim, labels.ndim), dtype_or_floatx(dtype))
