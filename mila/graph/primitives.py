"""The primitives that are not elementwise, and their gradient rules."""

from typing import Any

import numpy as np

from mila import dtypes
from mila.backend.contracts import primitives as contracts
from mila.backend.core import Ints, Spec
from mila.backend.core.contract import Contract, require
from mila.graph import elementwise, faults, rounding
from mila.graph.op import Gradients, Op, Single, View, same_as_input
from mila.graph.reduction import Reduce
from mila.graph.scope import scope
from mila.graph.tensor import Tensor


def _reshaped(x: Spec, *, shape: Ints) -> Spec:
    result = Spec(shape, x.dtype)
    require(result.size == x.size, f"Cannot reshape {x.shape}, with {x.size} elements, to {shape}.")
    return result


reshape = View(Contract(_reshaped), moves=True, name="reshape")
leading = View(Contract(lambda x, *, shape: Spec(shape, x.dtype)), name="leading")
"""The first rows. A pass puts it in the place of a `window`, once gradients are known."""
stop_gradient = View(Contract(same_as_input), name="stop_gradient")
gate = View(Contract(same_as_input), moves=True, name="gate")
"""`gate(x, open)` is `x`, and lets a gradient through only if the boolean holds."""
copy = Single(contracts.copy)
reinterpret = Single(contracts.reinterpret)
transpose = Single(contracts.transpose, moves=True)
window = Single(contracts.window, moves=True)
pad = Single(contracts.pad, moves=True)
concatenate = Single(contracts.concatenate, moves=True)
split = Op(contracts.split)
reduce = Reduce(contracts.reduce, reshape=reshape, window=window)
argmax = Single(contracts.argmax)
sum_of_squares = Single(contracts.sum_of_squares)
cumsum = Single(contracts.cumsum)
cumprod = Single(contracts.cumprod)
argsort = Single(contracts.argsort)
matmul = Single(contracts.matmul)
gather = Single(contracts.gather)
scatter_add = Single(contracts.scatter_add)
scatter = Single(contracts.scatter)


def zeros(shape: Ints, dtype: str) -> Tensor:
    result: Tensor = elementwise.broadcast(elementwise.scalar(0, dtype), shape=shape)
    return result


def as_dtype(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else elementwise.cast(x, dtype=dtype)


def as_ids(x: Tensor) -> Tensor:
    """As int32. A value that the cast changes, such as a fraction, NaN or one beyond 32 bits, is a fault."""
    x = rounding.exact(x)
    ids = as_dtype(x, "int32")
    if not np.can_cast(dtypes.NUMPY[x.dtype], "int32"):
        advice = "Pass ids, indices and class numbers as integers, and scale or round nothing on their way."
        message = f"{scope.owner or 'An op'} expected whole numbers in the range of int32, but got <value>. {advice}"
        wide = dtypes.accumulator(x.dtype) if dtypes.is_float(x.dtype) else "int64"
        faults.require(elementwise.equal(as_dtype(ids, wide), as_dtype(x, wide)), message, x)
    if scope.condition is not None:  # A branch that is not taken runs too, and must not fail.
        ids = elementwise.where(scope.condition, ids, elementwise.scalar(0, "int32"))
    return ids


def as_shape(x: Tensor, shape: Ints) -> Tensor:
    return x if x.shape == shape else reshape(x, shape=shape)


def as_matrix(x: Tensor) -> Tensor:
    rows, cols, _ = x.spec.around(-1)
    return as_shape(x, (rows, cols))


def padded_to(x: Tensor, shape: Ints) -> Tensor:
    """With zeros at the end of each axis."""
    return x if x.shape == shape else pad(x, starts=(0,) * x.ndim, steps=(1,) * x.ndim, shape=shape)


def cropped_to(x: Tensor, shape: Ints) -> Tensor:
    """The start of each axis."""
    return x if x.shape == shape else window(x, starts=(0,) * x.ndim, steps=(1,) * x.ndim, shape=shape)


def runs_of(axes: Ints) -> list[tuple[int, int]]:
    """Where each run of adjacent axes starts and stops, the outermost first."""
    starts = (axis for axis in sorted(axes) if axis - 1 not in axes)
    return list(zip(starts, (axis + 1 for axis in sorted(axes) if axis + 1 not in axes), strict=True))


def reduce_axes(x: Tensor, kind: str, axes: Ints, keepdims: bool = False) -> Tensor:
    """Reduces over any axes, one run at a time. The last axis comes last, so that vectors follow it until then."""
    shape = x.shape
    for start, stop in runs_of(axes):
        start, stop = start + x.ndim - len(shape), stop + x.ndim - len(shape)
        if x.spec.around(start, stop)[1] == 1:
            x = as_shape(x, x.shape[:start] + x.shape[stop:])
        else:
            x = reduce(x, kind=kind, start=start, stop=stop)
    return as_shape(x, tuple(1 if axis in axes else n for axis, n in enumerate(shape))) if keepdims else x


def pick(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    picked: Tensor = gather(x, indices, axis=axis, what="indices", advice="")
    return picked


def _reversed(x: Tensor, axis: int) -> Tensor:
    starts = tuple(length - 1 if i == axis else 0 for i, length in enumerate(x.shape))
    return window(x, starts=starts, steps=tuple(-1 if i == axis else 1 for i in range(x.ndim)), shape=x.shape)


def _shifted(x: Tensor, axis: int, places: int, fill: int) -> Tensor:
    """Moved towards the start of an axis, or for negative `places` towards its end."""
    kept = x[(slice(None),) * axis + (slice(places, None) if places > 0 else slice(places),)]
    gap = (*x.shape[:axis], x.shape[axis] - kept.shape[axis], *x.shape[axis + 1 :])
    filler = elementwise.broadcast(elementwise.scalar(fill, x.dtype), shape=gap)
    return concatenate(*((kept, filler) if places > 0 else (filler, kept)), axis=axis)


@reshape.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, shape: Ints) -> Gradients:
    return (as_shape(dy, x.shape),)


@gate.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, is_open: Tensor) -> Gradients:
    return elementwise.where(is_open, dy, elementwise.scalar(0, dy.dtype)), None


@transpose.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axes: Ints) -> Gradients:
    return (transpose(dy, axes=tuple(axes.index(axis) for axis in range(x.ndim))),)


@window.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, starts: Ints, steps: Ints, shape: Ints) -> Gradients:
    return (pad(dy, starts=starts, steps=steps, shape=x.shape),)


@pad.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, starts: Ints, steps: Ints, shape: Ints) -> Gradients:
    return (window(dy, starts=starts, steps=steps, shape=x.shape),)


@concatenate.gradient
def _(dy: Tensor, y: Tensor, *parts: Tensor, axis: int) -> Gradients:
    return list(split(dy, axis=axis, sizes=tuple(part.shape[axis] for part in parts)))


@split.gradient
def _(dy: Any, y: Any, x: Tensor, *, axis: int, sizes: Ints) -> Gradients:
    return (concatenate(*(dy if len(sizes) > 1 else [dy]), axis=axis),)


@reduce.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, kind: str, start: int, stop: int) -> Gradients:
    kept = (*x.shape[:start], *[1] * (stop - start), *x.shape[stop:])

    def along(values: Tensor, kind: str = "sum") -> Tensor:
        return as_shape(reduce(values, kind=kind, start=start, stop=stop), kept)

    dy, y = as_shape(dy, kept), as_shape(y, kept)
    if kind == "sum":
        return (elementwise.broadcast(dy, shape=x.shape),)
    if kind in ("mean", "variance"):
        share = dy / x.spec.around(start, stop)[1]
        return (elementwise.broadcast(share, shape=x.shape) if kind == "mean" else 2 * share * (x - along(x, "mean")),)
    if kind == "prod":
        is_zero = as_dtype(x == 0, x.dtype)
        nonzero = x + is_zero
        return (dy * along(nonzero, "prod") / nonzero * (along(is_zero) == is_zero),)
    is_extreme = as_dtype(x == y, x.dtype)
    return (is_extreme * (dy / along(is_extreme)),)


@sum_of_squares.gradient
def _(dy: Tensor, y: Tensor, *tensors: Tensor) -> Gradients:
    return [2 * dy * x for x in tensors]


@cumsum.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axis: int) -> Gradients:
    return (_reversed(cumsum(_reversed(dy, axis), axis=axis), axis),)


@cumprod.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axis: int) -> Gradients:
    """Solves `later[i] = dy[i] + x[i + 1] * later[i + 1]` by doubling. Dividing `y` by `x` would fail near 0."""
    wide = dtypes.accumulator(x.dtype)
    later, factors = as_dtype(dy, wide), _shifted(as_dtype(x, wide), axis, 1, 0)
    for step in range((x.shape[axis] - 1).bit_length()):
        later += factors * _shifted(later, axis, 2**step, 0)
        factors *= _shifted(factors, axis, 2**step, 0)
    return (later * _shifted(y, axis, -1, 1),)


@matmul.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Gradients:
    def product(left: Tensor, transpose_left: bool, right: Tensor, transpose_right: bool, transposed: bool) -> Tensor:
        if transposed:
            return matmul(right, left, transpose_a=not transpose_right, transpose_b=not transpose_left)
        return matmul(left, right, transpose_a=transpose_left, transpose_b=transpose_right)

    return product(dy, False, b, not transpose_b, transpose_a), product(a, not transpose_a, dy, False, transpose_b)


@gather.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, indices: Tensor, *, axis: int, **_: str) -> Gradients:
    return scatter_add(dy, indices, axis=axis, length=x.shape[axis], dtype=dtypes.accumulator(x.dtype)), None


@scatter_add.gradient
def _(dy: Tensor, y: Tensor, updates: Tensor, indices: Tensor, *, axis: int, **_: Any) -> Gradients:
    return pick(dy, indices, axis), None


@scatter.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, updates: Tensor, indices: Tensor, *, axis: int) -> Gradients:
    return scatter(dy, zeros(updates.shape, dy.dtype), indices, axis=axis), pick(dy, indices, axis), None
