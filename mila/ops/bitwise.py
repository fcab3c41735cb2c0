"""Ops on the bits of integers, and on those that floats are stored as."""

import numpy as np

from mila import dtypes
from mila.dtypes import DTypeLike
from mila.graph import Tensor, TensorLike, elementwise, primitives, public
from mila.graph.op import Single
from mila.ops.logic import isnan, where
from mila.ops.operands import numeric, promoted, tensor, whole

__all__ = [
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "left_shift",
    "nextafter",
    "right_shift",
    "view",
]


def _apply(on_integers: Single, on_booleans: Single, x: TensorLike, y: TensorLike) -> Tensor:
    x, y = whole(x, y)
    return on_booleans(x, y) if x.dtype == "bool" else on_integers(x, y)


@public
def bitwise_and(x: TensorLike, y: TensorLike) -> Tensor:
    """`x & y`."""
    return _apply(elementwise.bitwise_and, elementwise.logical_and, x, y)


@public
def bitwise_or(x: TensorLike, y: TensorLike) -> Tensor:
    """`x | y`."""
    return _apply(elementwise.bitwise_or, elementwise.logical_or, x, y)


@public
def bitwise_xor(x: TensorLike, y: TensorLike) -> Tensor:
    """`x ^ y`."""
    return _apply(elementwise.bitwise_xor, elementwise.not_equal, x, y)


@public
def bitwise_invert(x: TensorLike) -> Tensor:
    """`~x`."""
    (x,) = whole(x)
    return bitwise_xor(x, tensor(~np.zeros((), x.dtype), x.dtype))


@public
def bitwise_not(x: TensorLike) -> Tensor:
    """`~x`."""
    return bitwise_invert(x)


def _shifted(shift: Single, x: TensorLike, places: TensorLike) -> Tensor:
    x, places = map(numeric, whole(x, places))
    is_inside = (places >= 0) & (places < 8 * x.spec.itemsize)
    emptied = -tensor(x < 0, x.dtype) if shift is elementwise.right_shift else 0
    return where(is_inside, shift(x, where(is_inside, places, 0)), emptied)


@public
def left_shift(x: TensorLike, y: TensorLike) -> Tensor:
    """`x << y`. A shift by all bits or more, or by a negative number, gives 0."""
    return _shifted(elementwise.left_shift, x, y)


@public
def right_shift(x: TensorLike, y: TensorLike) -> Tensor:
    """`x >> y`, which keeps the sign. A shift by all bits or more, or by a negative number, gives 0 or -1."""
    return _shifted(elementwise.right_shift, x, y)


@public
def bitwise_left_shift(x: TensorLike, y: TensorLike) -> Tensor:
    """`x << y`."""
    return left_shift(x, y)


@public
def bitwise_right_shift(x: TensorLike, y: TensorLike) -> Tensor:
    """`x >> y`."""
    return right_shift(x, y)


@public
def view(x: TensorLike, dtype: DTypeLike = None) -> Tensor:
    """The same bytes as another dtype. If that has another size, the last axis changes its length."""
    x = tensor(x)
    dtype = x.dtype if dtype is None else dtypes.standardize(dtype)
    if dtype == x.dtype:
        return x
    return view(x, "uint8") != 0 if dtype == "bool" else primitives.reinterpret(x, dtype=dtype)


@public
def nextafter(x1: TensorLike, x2: TensorLike) -> Tensor:
    """The float next to `x1` in the direction of `x2`. It has no gradient."""
    start, goal = map(primitives.stop_gradient, promoted(x1, x2, floating=True))
    integer = f"int{8 * start.spec.itemsize}"
    bits = view(where(start == 0, goal, start), integer)
    stepped = where((start < goal) == (start > 0), bits + 1, bits - 1)
    least = (bits & np.iinfo(integer).min) + 1
    neighbour = view(where(start == 0, least, stepped), start.dtype)
    return where(isnan(start), start, where((start == goal) | isnan(goal), goal, neighbour))
