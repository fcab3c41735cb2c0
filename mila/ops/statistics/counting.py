"""How often values occur."""

import math
from collections.abc import Sequence

from mila import checks, dtypes
from mila.graph import Tensor, TensorLike, faults, primitives, public
from mila.ops import reductions
from mila.ops.creation import arange, linspace, ones_like, zeros
from mila.ops.joining import concatenate, unstack
from mila.ops.logic import isfinite, where
from mila.ops.operands import along, floats, known, lengths, tensor, widened
from mila.ops.overflow import narrowed
from mila.ops.segments import segment_sum
from mila.ops.shapes import moveaxis, ravel, reshape
from mila.ops.sorting import argsort
from mila.ops.statistics.searching import searchsorted

__all__ = ["bincount", "histogram", "unique"]


@public
def bincount(x: TensorLike, weights: TensorLike | None = None, minlength: int = 0, sparse: bool = False) -> Tensor:
    """How often each of 0, 1, 2, ... occurs along the last axis, or the sum of its `weights`.

    In a traced function there are `minlength` counts, and a value beyond those raises.
    """
    checks.unsupported("bincount", sparse=sparse)
    ids = primitives.as_ids(tensor(x))
    (count,) = lengths(minlength)
    weights = ones_like(ids) if weights is None else tensor(weights)
    if not ids.ndim or weights.shape != ids.shape:
        raise ValueError(
            f"`bincount` needs ids and weights of one shape with axes, but got {ids.shape} and {weights.shape}."
        )
    if ids.trace is None or not count:
        count = max(count, int(known("bincount", ids, "Pass `minlength`").max(initial=-1)) + 1)
    message = "`bincount` needs ids of at least 0, and in a traced function below `minlength`, but got <value>."
    faults.require((ids >= 0) & (ids < count), message, ids)
    *leading, _ = ids.shape
    rows = math.prod(leading)
    places = ravel(ids + reshape(arange(rows), (*leading, 1)) * count)
    dtype = "int32" if weights.dtype == "bool" else weights.dtype
    sums = segment_sum(ravel(weights if dtypes.is_float(dtype) else tensor(weights, "int64")), places, rows * count)
    return reshape(narrowed("bincount", sums, dtype), (*leading, count))


@public
def histogram(x: TensorLike, bins: int = 10, range: Sequence[TensorLike] | None = None) -> tuple[Tensor, Tensor]:
    """The counts of a vector's values in equal bins, and the edges of those. The last bin includes its upper edge."""
    bins, x = checks.integer("histogram", "bins", bins), floats(x)
    if x.ndim > 1:
        raise ValueError(f"`histogram` needs a vector, but got shape {x.shape}. Flatten it with `ops.ravel`.")
    values = ravel(widened(x))
    if range is None:
        range = (reductions.min(values), reductions.max(values)) if x.size else (0, 1)
    if len(range) != 2:
        raise ValueError(f"`histogram` needs `range` to be the lowest and the highest edge, but got {range!r}.")
    low, high = (tensor(edge, "float64") for edge in range)
    faults.require(
        isfinite(high - low) & (low <= high),
        "`histogram` needs a finite range from low to high, but its width is <value>. For data with NaN, pass one.",
        high - low,
    )
    margin = tensor(low == high, "float64") / 2
    edges = tensor(linspace(low - margin, high + margin, bins + 1), values.dtype)
    places = where(values == edges[-1], bins, searchsorted(edges, values, "right")) - 1
    return segment_sum(ones_like(places), places, bins), tensor(edges, x.dtype)


@public
def unique(
    x: TensorLike,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: TensorLike | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The distinct elements, or slices along an axis, in ascending order. Each NaN is distinct.

    On request also where each first occurs, which of them each of the input's is, and how often each occurs.
    A traced function needs `size`, to which the results are cut, or filled up with `fill_value`, by default 0.
    """
    x = tensor(x)
    slices, position = along(x, axis)
    slices = moveaxis(slices, position, 0)
    length, *rest = slices.shape
    rows = reshape(slices, (length, math.prod(rest)))
    order = arange(length)
    for column in reversed(unstack(rows, axis=1)):
        order = primitives.pick(order, argsort(primitives.pick(column, order, 0)), 0)
    ranked = primitives.pick(rows, order, 0)
    is_first = concatenate([[True], reductions.any(ranked[1:] != ranked[:-1], 1)])[:length]
    (size,) = lengths(known("unique", reductions.sum(is_first), "Pass `size`") if size is None else size)

    groups = reductions.cumsum(is_first) - 1
    counts = segment_sum(ones_like(groups), groups, size)
    index = where(counts > 0, segment_sum(where(is_first, order, 0), groups, size), order[0] if length else 0)
    values = primitives.pick(slices, index, 0) if length else zeros((size, *rest), x.dtype)
    fill = tensor(0 if fill_value is None else fill_value, x.dtype)
    results = [moveaxis(where(reshape(counts > 0, (size, *[1] * len(rest))), values, fill), 0, position)]
    if return_index:
        results.append(index)
    if return_inverse:
        results.append(reshape(segment_sum(groups, order, length), x.shape if axis is None else length))
    if return_counts:
        results.append(counts)
    return tuple(results) if len(results) > 1 else results[0]
