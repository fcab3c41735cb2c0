"""Making tensors of other values, and asking about them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import checks, dtypes
from mila.dtypes import DTypeLike
from mila.graph import Tensor, TensorLike, primitives, public
from mila.graph.operators import Operators
from mila.ops.arithmetic import clip, maximum
from mila.ops.logic import isnan, where
from mila.ops.operands import dtype_or_floatx, tensor, widened
from mila.registry.recording import recordable

__all__ = [
    "array",
    "cast",
    "convert_to_numpy",
    "convert_to_tensor",
    "copy",
    "dtype",
    "is_tensor",
    "ndim",
    "saturate_cast",
    "shape",
    "size",
    "stop_gradient",
]


@public
def convert_to_tensor(
    x: TensorLike, dtype: DTypeLike = None, sparse: bool | None = None, ragged: bool | None = None
) -> Tensor:
    """A tensor with these values. Unless `dtype` is given, NumPy's float64 and int64 become `floatx` and int32."""
    checks.unsupported("convert_to_tensor", sparse=sparse, ragged=ragged)
    return tensor(x, dtype)


@public
def array(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """NumPy's name for `convert_to_tensor`."""
    return tensor(x, dtype)


@public
def cast(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """Converts to another dtype. Floats become integers by dropping their fractions."""
    return tensor(x, dtypes.standardize(dtype))


@public
def saturate_cast(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """`cast`, with the nearest finite value of `dtype` for one beyond its range. As an integer, NaN becomes 0."""
    dtype = dtype_or_floatx(dtype)
    if isinstance(x, np.ndarray) and x.dtype.name in ("int64", "float64"):
        x = tensor(x, x.dtype)
    x = widened(tensor(x))
    if "bool" in (x.dtype, dtype):
        return tensor(x, dtype)
    (low, high), (least, most) = dtypes.limits(dtype), dtypes.limits(x.dtype)
    if dtypes.is_float(dtype) or dtypes.is_integer(x.dtype):
        kind = float if dtypes.is_float(x.dtype) else int
        return tensor(clip(x, kind(max(low, least)), kind(min(high, most))), dtype)
    is_above = x >= high  # As a float, `high` may round up and out of the range.
    within = where(is_above | isnan(x), 0, maximum(x, low))
    return where(is_above, tensor(high, dtype), tensor(within, dtype))


@public
def copy(x: TensorLike) -> Tensor:
    """A new tensor with the same values."""
    x = tensor(x)
    return primitives.reshape(x, shape=x.shape)


@public
def stop_gradient(variable: TensorLike) -> Tensor:
    """The same values, which the differentiator treats as a constant."""
    return primitives.stop_gradient(tensor(variable))


@public
def size(x: TensorLike) -> Tensor:
    """The number of elements, as a tensor."""
    return tensor(tensor(x).size)


def convert_to_numpy(x: TensorLike) -> NDArray[Any]:
    """The values as a NumPy array of their own. It waits for the device."""
    return np.array(x)


def is_tensor(x: object) -> bool:
    """Whether this is a `Tensor`."""
    return isinstance(x, Tensor)


def shape(x: TensorLike) -> tuple[Any, ...]:
    """The shape, as Python integers even in a traced function. Only a symbolic tensor has `None` in it."""
    return tuple(x.shape) if isinstance(x, Operators | np.ndarray) else tensor(x).shape


def ndim(x: TensorLike) -> int:
    """The number of axes."""
    return len(shape(x))


@recordable
def dtype(x: TensorLike) -> str:
    """The name of the dtype."""
    return dtypes.standardize(x.dtype) if hasattr(x, "dtype") else tensor(x).dtype
