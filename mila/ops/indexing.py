"""Picking elements by position. A negative index counts from the end, and one outside its axis is an error."""

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from mila import dtypes
from mila.backend.contracts.primitives import broadcast_shapes
from mila.graph import Tensor, TensorLike, primitives, public, rounding
from mila.graph.sizes import are_same, span
from mila.graph.text import is_text
from mila.ops.arithmetic import clip
from mila.ops.logic import where
from mila.ops.operands import along, integers, tensor
from mila.ops.shapes import moveaxis, reshape

__all__ = ["get_item", "take", "take_along_axis"]

Index: TypeAlias = TensorLike | slice | EllipsisType | None


def _check(index: int, length: int) -> None:
    if not -length <= index < length:
        raise IndexError(f"Index {index} is out of range for an axis of length {length}.")


def wrapped(indices: TensorLike, length: int) -> Tensor:
    """int32 indices counted from the start. Constants are checked now, and the others by the kernel that uses them."""
    indices = tensor(indices)
    if indices.size and indices.dtype == "bool":
        raise TypeError("Indices must be integers, but got bool. Convert them with `ops.cast`.")
    if dtypes.is_float(indices.dtype):
        indices = primitives.as_ids(indices)
    if indices.host is not None:
        if indices.size:
            _check(int(indices.host.min()), length)
            _check(int(indices.host.max()), length)
        return tensor(indices.host.astype("int64") % max(length, 1))
    if indices.dtype in ("uint32", "int64"):
        indices = clip(indices, -(2**31), 2**31 - 1)
    indices = primitives.as_ids(indices)
    return where((indices < 0) & (indices >= -length), indices + length, indices)


def ids_or(spare: int, ids: TensorLike, count: int) -> Tensor:
    """As int32, with `spare` in the place of each id that is not among the first `count`."""
    ids = rounding.exact(tensor(ids))
    if not dtypes.is_integer(ids.dtype):
        ids = primitives.as_ids(ids)
    return where((ids >= 0) & (ids < count), tensor(ids, "int32"), spare)


def flat_positions(indices: Sequence[TensorLike], shape: Sequence[int]) -> Tensor:
    """The row-major positions in `shape` of one tensor of indices for each axis. Every index is checked."""
    positions = tensor(0)
    for each, length in zip(indices, shape, strict=True):
        each = wrapped(each, length)
        checked = each if each.host is not None else primitives.pick(tensor(np.arange(length)), each, 0)
        positions = positions * length + checked
    return positions


def cut(x: Tensor, axis: int, part: slice) -> Tensor:
    return _window(x, [part if i == axis else slice(None) for i in range(x.ndim)])


def _window(x: Tensor, parts: Sequence[slice]) -> Tensor:
    spans = [span(length, part) for part, length in zip(parts, x.shape, strict=True)]
    starts, steps, shape = (tuple(each[field] for each in spans) for field in range(3))
    if all(map(are_same, shape, x.shape)) and all(step > 0 or count < 2 for _, step, count in spans):
        return x
    return primitives.window(x, starts=starts, steps=steps, shape=shape)


@public
def take(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """The slices at these indices along an axis, or the elements at them in the flattened tensor."""
    x, axis = along(x, axis)
    if type(indices) is int:  # A slice, whose gradient in a loop does not cost all of `x` for each step.
        return get_item(x, (slice(None),) * axis + (indices,))
    return primitives.pick(x, wrapped(indices, x.shape[axis]), axis)


@public
def take_along_axis(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """Picks along an axis with separate indices for each row. The other axes of both broadcast."""
    x, axis = along(x, axis)
    indices = tensor(indices)
    if indices.ndim != x.ndim:
        raise ValueError(f"`take_along_axis` needs indices of the rank of shape {x.shape}, but got {indices.shape}.")
    broadcast_shapes(*(shape[:axis] + shape[axis + 1 :] for shape in (x.shape, indices.shape)))
    grid = np.indices([1 if i == axis else length for i, length in enumerate(x.shape)], sparse=True)
    return primitives.pick(reshape(x, x.size), flat_positions([*grid[:axis], indices, *grid[axis + 1 :]], x.shape), 0)


def _entries(key: Index | tuple[Index, ...]) -> list[Any]:
    """The parts of an index as None, Ellipsis, slices, integers and integer tensors."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if entry is None or entry is ... or isinstance(entry, slice):
            entries.append(entry)
        elif isinstance(entry, int | np.integer) and not isinstance(entry, bool):
            entries += integers(entry)
        else:
            entries.append(tensor(entry))
    return entries


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tensor) and entry.dtype == "bool"


def _spelt_out(entries: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """Apart from None, one entry for each axis: Ellipsis becomes slices, and a mask the indices of its true values."""
    spare = len(shape) - sum(x.ndim if _is_mask(x) else 1 for x in entries if x is not None and x is not ...)
    ellipses = sum(entry is ... for entry in entries)
    if ellipses > 1:
        raise IndexError("An index may have only one ellipsis.")
    if spare < 0:
        raise IndexError(f"Too many indices for shape {shape}.")
    result: list[Any] = []
    entries = entries if ellipses else [*entries, ...]
    for entry in entries:
        if _is_mask(entry):
            axis = sum(x is not None for x in result)
            if not entry.ndim or entry.shape != shape[axis : axis + entry.ndim]:
                raise IndexError(f"A mask of shape {entry.shape} does not fit shape {shape} at axis {axis}.")
            result += map(tensor, np.nonzero(entry.numpy()))
        elif entry is ...:
            result += [slice(None)] * spare
        else:
            result.append(entry)
    return result


@public
def get_item(x: TensorLike, key: Index | tuple[Index, ...]) -> Tensor:
    """`x[key]`, by NumPy's rules. Slice bounds and boolean masks must be known when a function is traced."""
    if is_text(x):
        return x[key]  # type: ignore[index, return-value]
    x = tensor(x)
    entries = _spelt_out(_entries(key), x.shape)
    parts = []
    for entry, length in zip((entry for entry in entries if entry is not None), x.shape, strict=True):
        if isinstance(entry, int):
            _check(entry, length)
            entry = slice(entry, entry + 1 or None)
        parts.append(entry if isinstance(entry, slice) else slice(None))
    x = _window(x, parts)
    remaining = iter(x.shape)
    shape = [1 if entry is None else next(remaining) for entry in entries]
    if not any(isinstance(entry, Tensor) for entry in entries):
        return reshape(x, [length for length, entry in zip(shape, entries, strict=True) if not isinstance(entry, int)])
    picked = {axis: 0 if isinstance(e, int) else e for axis, e in enumerate(entries) if isinstance(e, int | Tensor)}
    return _pick(reshape(x, shape), picked)


def _pick(x: Tensor, indices: dict[int, int | Tensor]) -> Tensor:
    """Indexes several axes at once. The indices' axes take the place of adjacent ones, and otherwise come first."""
    axes, first = list(indices), min(indices)
    if len(axes) == 1:
        return take(x, indices[first], first)
    if axes != list(range(first, first + len(axes))):
        x, first = moveaxis(x, axes, range(len(axes))), 0
    before, joined, after = x.shape[:first], x.shape[first : first + len(axes)], x.shape[first + len(axes) :]
    flat = reshape(x, (*before, math.prod(joined), *after))
    return primitives.pick(flat, flat_positions(list(indices.values()), joined), first)
