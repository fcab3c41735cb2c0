"""Finding where values lie."""

import math

import numpy as np

from mila import checks
from mila.graph import Size, Tensor, TensorLike, faults, primitives, public
from mila.ops import reductions
from mila.ops.arithmetic import minimum
from mila.ops.creation import zeros_like
from mila.ops.logic import isnan, where
from mila.ops.operands import ShapeLike, known, lengths, promoted, tensor, whole
from mila.ops.shapes import flip, ravel
from mila.ops.sorting import sort

__all__ = ["digitize", "isin", "nonzero", "searchsorted", "unravel_index"]


def _precedes(a: Tensor, b: Tensor) -> Tensor:
    """In the order of `sort`."""
    return (a < b) | (isnan(b) & ~isnan(a))


@public
def searchsorted(sorted_sequence: TensorLike, values: TensorLike, side: str = "left") -> Tensor:
    """Where each value would go in an ascending vector: to the left or to the right of its equals."""
    checks.one_of("searchsorted", "side", side, ("left", "right"))
    sequence, values = promoted(sorted_sequence, values)
    if sequence.ndim != 1:
        raise ValueError(
            f"`searchsorted` needs a vector, but got shape {sequence.shape}. Use `vectorized_map` for more."
        )
    length, passed = sequence.shape[0], zeros_like(values, "int32")
    bits = 31 if isinstance(length, Size) else length.bit_length()  # A stand-in size may become any.
    for bit in reversed(range(bits)):
        tried = minimum(passed + 2**bit, length)
        last = primitives.pick(sequence, tried - 1, 0)
        passed = where(_precedes(last, values) if side == "left" else ~_precedes(values, last), tried, passed)
    return passed


@public
def digitize(x: TensorLike, bins: TensorLike) -> Tensor:
    """The bin of each value, given the edges in ascending or descending order. An edge belongs to the higher bin."""
    x, edges = promoted(x, bins)
    if edges.ndim != 1:
        raise ValueError(f"`digitize` needs a vector of edges, but got shape {edges.shape}.")
    is_rising = reductions.all(edges[:-1] <= edges[1:])
    faults.require(is_rising | reductions.all(edges[:-1] >= edges[1:]), "`digitize` needs `bins` to be in order.")
    below = searchsorted(where(is_rising, edges, flip(edges)), x, "right")
    return where(is_rising, below, edges.size - below)


@public
def isin(x1: TensorLike, x2: TensorLike, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is among those of `x2`, or with `invert` is not."""
    values, members = promoted(x1, x2)
    found = zeros_like(values, "bool")
    if members.size:
        members = sort(ravel(members))
        found = primitives.pick(members, minimum(searchsorted(members, values), members.size - 1), 0) == values
    return ~found if invert else found


@public
def nonzero(x: TensorLike) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are not zero. It works only eagerly."""
    values = known("nonzero", tensor(x, "bool"), "Use `where(condition, x1, x2)`, or `top_k` for a fixed number")
    return tuple(tensor(indices) for indices in np.nonzero(values))


@public
def unravel_index(indices: TensorLike, shape: ShapeLike) -> tuple[Tensor, ...]:
    """For each axis of `shape`, the coordinates of the elements with these row-major positions."""
    (indices,), shape = whole(indices), lengths(shape)
    size = math.prod(shape)
    message = f"`unravel_index` got the index <value>, which is out of range for shape {shape}."
    faults.require((indices >= -size) & (indices < size), message, indices)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return tuple(indices // stride % length for stride, length in zip(strides, shape, strict=True))
