"""Ops that join tensors, take them apart or extend them."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import checks
from mila.backend.core import Ints
from mila.graph import Tensor, TensorLike, primitives, public
from mila.graph.sizes import larger, span
from mila.ops.indexing import cut, take
from mila.ops.logic import where
from mila.ops.operands import Axes, ShapeLike, along, integers, lengths, one_axis, promoted, tensor, with_rank
from mila.ops.shapes import broadcast_to, expand_dims, ravel, reshape, squeeze
from mila.registry import allowance, marks

__all__ = [
    "append",
    "array_split",
    "column_stack",
    "concatenate",
    "diff",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "pad",
    "repeat",
    "roll",
    "split",
    "stack",
    "unstack",
    "vsplit",
    "vstack",
]

Cuts: TypeAlias = int | Sequence[int] | NDArray[np.integer] | Tensor


def _parts(name: str, xs: Sequence[TensorLike]) -> list[Tensor]:
    parts = promoted(*xs)
    if len({part.ndim for part in parts}) != 1:
        raise ValueError(f"`{name}` needs one or more tensors of one rank, but got shapes {[x.shape for x in parts]}.")
    return parts


@public
def concatenate(xs: Sequence[TensorLike], axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis that they have."""
    parts = _parts("concatenate", [ravel(x) for x in xs] if axis is None else xs)
    axis = one_axis(axis or 0, parts[0].ndim)
    return parts[0] if len(parts) == 1 else primitives.concatenate(*parts, axis=axis)


@public
def stack(x: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return concatenate([expand_dims(part, axis) for part in _parts("stack", x)], axis)


@public
def hstack(xs: Sequence[TensorLike]) -> Tensor:
    """Joins vectors end to end, and other tensors along their second axis."""
    parts = _parts("hstack", xs)
    return concatenate(parts, 1 if parts[0].ndim > 1 else None)


@public
def vstack(xs: Sequence[TensorLike]) -> Tensor:
    """Joins along the first axis, and takes vectors as rows."""
    return concatenate([x if x.ndim > 1 else reshape(x, (1, -1)) for x in promoted(*xs)])


@public
def column_stack(xs: Sequence[TensorLike]) -> Tensor:
    """Joins along the second axis, and takes vectors as columns."""
    return concatenate([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in promoted(*xs)], 1)


@public
def dstack(xs: Sequence[TensorLike]) -> Tensor:
    """Joins along the third axis, and takes vectors as rows."""
    return concatenate([x if x.ndim > 2 else reshape(x, with_rank((*x.shape, 1), 3)) for x in promoted(*xs)], 2)


@public
def append(x1: TensorLike, x2: TensorLike, axis: int | None = None) -> Tensor:
    """Joins two tensors along an axis, or flattened."""
    return concatenate([x1, x2], axis)


@public
def split(x: TensorLike, indices_or_sections: Cuts, axis: int = 0) -> list[Tensor]:
    """Cuts an axis into this many equal parts, or at these positions."""
    x, axis = along(x, axis)
    length, cuts = x.shape[axis], integers(indices_or_sections)
    if np.ndim(indices_or_sections) == 0:
        if cuts[0] < 1 or length % cuts[0]:
            raise ValueError(f"Cannot split axis {axis} of shape {x.shape} into {cuts[0]} equal parts.")
        allowance.spend(int(cuts[0]), "the parts of an axis")
        sizes = (length // cuts[0],) * cuts[0]
    else:
        sizes = tuple(span(length, slice(start, stop))[2] for start, stop in pairwise((0, *cuts, length)))
    return list(primitives.split(x, axis=axis, sizes=sizes))


@public
def array_split(x: TensorLike, indices_or_sections: Cuts, axis: int = 0) -> list[Tensor]:
    """`split`, but the first parts are longer by one if they cannot all be equal."""
    x, axis = along(x, axis)
    if np.ndim(indices_or_sections):
        return split(x, indices_or_sections, axis)
    count = checks.integer("array_split", "indices_or_sections", indices_or_sections)
    allowance.spend(count, "the parts of an axis")
    sizes = tuple((x.shape[axis] + count - 1 - part) // count for part in range(count))
    return list(primitives.split(x, axis=axis, sizes=sizes))


@public
def vsplit(x: TensorLike, indices_or_sections: Cuts) -> list[Tensor]:
    """`split` along the first axis."""
    return split(x, indices_or_sections)


@public
def hsplit(x: TensorLike, indices_or_sections: Cuts) -> list[Tensor]:
    """`split` along the second axis, or along a vector."""
    x = tensor(x)
    return split(x, indices_or_sections, 1 if x.ndim > 1 else 0)


@public
def dsplit(x: TensorLike, indices_or_sections: Cuts) -> list[Tensor]:
    """`split` along the third axis."""
    return split(x, indices_or_sections, 2)


@public
def unstack(x: TensorLike, num: int | None = None, axis: int = 0) -> list[Tensor]:
    """The slices along an axis, which `num`, if given, must count."""
    x, axis = along(x, axis)
    if num not in (None, x.shape[axis]):
        raise ValueError(f"Cannot unstack axis {axis} of shape {x.shape} into num={num} tensors.")
    return [squeeze(part, axis) for part in split(x, x.shape[axis], axis)] if x.shape[axis] else []


@public
def repeat(x: TensorLike, repeats: ShapeLike, axis: int | None = None) -> Tensor:
    """Repeats each slice along an axis, all equally often or each by its own count."""
    x, axis = along(x, axis)
    counts = lengths(repeats)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if len(counts) == 1:
        copies = broadcast_to(expand_dims(x, axis + 1), (*before, length, *counts, *after))
        return reshape(copies, (*before, length * counts[0], *after))
    if len(counts) != length:
        raise ValueError(f"`repeat` needs one count, or one for each of {length} slices, but got {len(counts)}.")
    return take(x, np.repeat(np.arange(length), counts), axis)


@public
def roll(x: TensorLike, shift: ShapeLike, axis: Axes = None) -> Tensor:
    """Shifts elements along axes, or along the flattened tensor. Those that leave at one end enter at the other."""
    x = tensor(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    for steps, each in np.broadcast(np.array(integers(shift), object), integers(axis)):
        length = x.shape[one_axis(each, x.ndim)]
        head, tail = split(x, [-steps % larger(length, 1)], each)
        x = concatenate([tail, head], each) if head.size else x
    return x


@public
def diff(a: TensorLike, n: int = 1, axis: int = -1) -> Tensor:
    """The differences of neighbours along an axis, taken `n` times."""
    a, axis = along(a, axis)
    for _ in range(checks.integer("diff", "n", n, least=0)):
        a = cut(a, axis, slice(1, None)) - cut(a, axis, slice(-1))
    return a


FILLS_BY_CHANNEL = "fills_by_channel"
"""The mark of a stored `pad` that reads two `constant_values` as one for each channel, not for each side."""


@public
def pad(
    x: TensorLike,
    pad_width: int | Sequence[ShapeLike] | NDArray[np.integer],
    mode: str = "constant",
    constant_values: TensorLike | None = None,
) -> Tensor:
    """Extends each axis by its (before, after) widths. `mode` is constant, reflect, symmetric, edge or wrap."""
    checks.one_of("pad", "mode", mode, ("constant", "reflect", "symmetric", "edge", "wrap"))
    x, given = tensor(x), np.array(pad_width, object)
    if given.shape not in ((), (1,), (2,), (1, 1), (1, 2), (x.ndim, 1), (x.ndim, 2)) or (given < 0).any():
        raise ValueError(f"`pad_width` needs two widths of at least 0 for each axis of {x.shape}, but got {pad_width}.")
    widths = [integers(pair) for pair in np.broadcast_to(given, (x.ndim, 2))]
    if mode == "constant":
        return _surrounded(x, widths, 0 if constant_values is None else constant_values)
    if constant_values is not None:
        raise ValueError(f"`constant_values` is only for mode='constant', but got mode={mode!r}.")
    for axis, pair in enumerate(widths):
        if any(pair):
            x = take(x, np.pad(np.arange(x.shape[axis]), pair, mode), axis)  # type: ignore[call-overload]
    return x


def _surrounded(x: Tensor, widths: Sequence[Ints], fill: TensorLike) -> Tensor:
    starts = tuple(before for before, _ in widths)
    shape = tuple(length + sum(pair) for length, pair in zip(x.shape, widths, strict=True))
    with_zeros = partial(primitives.pad, starts=starts, steps=(1,) * x.ndim, shape=shape)
    if isinstance(fill, int | float) and fill == 0:
        return with_zeros(x)
    fill = tensor(fill, x.dtype)
    if fill.shape[-1:] == (2,) and FILLS_BY_CHANNEL not in marks.in_force():
        raise ValueError("`constant_values` is one value for all sides, not a pair. Call `pad` for each side.")
    return where(with_zeros(broadcast_to(True, x.shape)), with_zeros(x), fill)
