"""Reading and replacing blocks whose position may be a tensor, and scattering into positions."""

import builtins
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import checks, dtypes
from mila.backend.core import Ints
from mila.graph import Readable, Tensor, TensorLike, primitives, public
from mila.ops.creation import arange
from mila.ops.indexing import cut, flat_positions, take, wrapped
from mila.ops.joining import concatenate, unstack
from mila.ops.logic import where
from mila.ops.operands import ShapeLike, integers, lengths, tensor
from mila.ops.segments import COMBINED_BY, reduced
from mila.ops.shapes import broadcast_to, ravel, reshape

__all__ = ["scatter", "scatter_update", "slice", "slice_update"]

Starts: TypeAlias = Sequence[int | Readable] | Readable | NDArray[np.integer]


def _starts(start_indices: Starts, x: Tensor, shape: Ints) -> list[int | Tensor]:
    """A block's first index along each axis: a checked integer, or a tensor if only the program will know it."""
    _require_rank(start_indices, x, shape)
    starts: list[int | Tensor] = []
    for given, size, length in zip(start_indices, shape, x.shape, strict=True):
        start = tensor(given)
        is_known = start.trace is None
        first = _counted_forwards(int(start), length) if is_known else 0
        if not 0 <= first <= length - size:
            raise IndexError(f"A block of shape {shape} at {start_indices} does not fit in shape {x.shape}.")
        starts.append(first if is_known else _from_start(start, length))
    return starts


def _require_rank(start_indices: Starts, x: Tensor, shape: Ints) -> None:
    if not len(start_indices) == len(shape) == x.ndim:
        raise ValueError(
            f"A block in shape {x.shape} needs {x.ndim} starts and lengths, but got {len(start_indices)} starts and "
            f"shape {shape}."
        )


def _counted_forwards(index: int, length: int) -> int:
    return index + length if index < 0 else index


def _from_start(start: Tensor, length: int) -> Tensor:
    """One that is still negative then lies so far outside that no part of its block counts from the end again."""
    start = wrapped(start if dtypes.is_integer(start.dtype) else primitives.as_ids(start), length)
    return where(start < 0, -(2**31), start)


def _span(x: Tensor, axis: int, start: int | Tensor, size: int) -> Tensor:
    if size == x.shape[axis]:
        return x
    if isinstance(start, int):
        return cut(x, axis, builtins.slice(start, start + size))
    return take(x, start + np.arange(size), axis)


@public
def slice(inputs: TensorLike, start_indices: Starts, shape: ShapeLike) -> Tensor:
    """The block of `shape` that begins at `start_indices`. A length of -1 reaches to the end of its axis."""
    x, wanted = tensor(inputs), integers(shape)
    _require_rank(start_indices, x, wanted)
    sizes = lengths(
        length - _counted_forwards(int(start_indices[axis]), length) if wanted[axis] == -1 else wanted[axis]
        for axis, length in enumerate(x.shape)
    )
    for axis, start in enumerate(_starts(start_indices, x, sizes)):
        x = _span(x, axis, start, sizes[axis])
    return x


@public
def slice_update(inputs: TensorLike, start_indices: Starts, updates: TensorLike) -> Tensor:
    """A copy of `inputs` with `updates` as the block that begins at `start_indices`."""
    x = tensor(inputs)
    block = tensor(updates, x.dtype)
    starts = _starts(start_indices, x, block.shape)

    def updated(region: Tensor, axes: list[int]) -> Tensor:
        if not axes:
            return block
        axis, size = axes[0], block.shape[axes[0]]
        inner = updated(_span(region, axis, starts[axis], size), axes[1:]) if axes[1:] else block
        return primitives.scatter(region, inner, wrapped(starts[axis] + np.arange(size), x.shape[axis]), axis=axis)

    return updated(x, [axis for axis in range(x.ndim) if block.shape[axis] != x.shape[axis]])


def _rows(indices: TensorLike, shape: Ints) -> tuple[Tensor, int, Ints]:
    """Takes the axes that `indices` addresses as one. Gives the positions along it, its length and the other axes."""
    columns = unstack(indices, axis=-1)
    if len(columns) > len(shape):
        raise ValueError(f"Indices with {len(columns)} coordinates do not fit shape {shape}.")
    addressed = shape[: len(columns)]
    return flat_positions(columns, addressed), math.prod(addressed), shape[len(columns) :]


@public
def scatter(indices: TensorLike, values: TensorLike, shape: ShapeLike) -> Tensor:
    """Zeros of `shape`, plus each value at the coordinates in its row of `indices`."""
    positions, length, rest = _rows(indices, lengths(shape))
    return reshape(reduced("sum", broadcast_to(values, positions.shape + rest), positions, length), shape)


@public
def scatter_update(
    inputs: TensorLike, indices: TensorLike, updates: TensorLike, reduction: str | None = None
) -> Tensor:
    """A copy of `inputs` with each update at the coordinates in its row of `indices`.

    Of updates at one place the last counts, unless `reduction` combines them with the input: add, mul, max or min.
    """
    x = tensor(inputs)
    if checks.one_of("scatter_update", "reduction", reduction, (None, "add", "mul", "max", "min")) == "add":
        return x + scatter(indices, tensor(updates, x.dtype), x.shape)
    positions, length, rest = _rows(indices, x.shape)
    updates = reshape(broadcast_to(tensor(updates, x.dtype), positions.shape + rest), (positions.size, *rest))
    rows, positions = reshape(x, (length, *rest)), ravel(positions)
    if reduction is not None:
        kind = "prod" if reduction == "mul" else reduction
        return reshape(COMBINED_BY[kind](rows, reduced(kind, updates, positions, length)), x.shape)
    return reshape(primitives.scatter(rows, _last_for_each(positions, updates, length), positions, axis=0), x.shape)


def _last_for_each(positions: Tensor, updates: Tensor, length: int) -> Tensor:
    """The last update of a position replaces the earlier ones, so that the order of writing cannot matter."""
    if positions.size < 2:
        return updates
    order = primitives.argsort(positions)
    ranked = primitives.pick(positions, order, 0)
    ends_run = ranked != concatenate([ranked[1:], [-1]])
    last = primitives.pick(reduced("sum", where(ends_run, order, 0), ranked, length), positions, 0)
    is_last = reshape(last == arange(positions.size), (-1, *[1] * (updates.ndim - 1)))
    return where(is_last, updates, primitives.stop_gradient(primitives.pick(updates, last, 0)))
