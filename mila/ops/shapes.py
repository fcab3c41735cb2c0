"""Ops that rearrange the elements of one tensor."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from mila.graph import Tensor, TensorLike, elementwise, primitives, public
from mila.graph.text import Text, is_text, shape_after
from mila.ops.operands import Axes, ShapeLike, integers, lengths, many_axes, one_axis, tensor, with_rank

__all__ = [
    "broadcast_to",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "moveaxis",
    "ravel",
    "reshape",
    "rot90",
    "squeeze",
    "swapaxes",
    "tile",
    "transpose",
]


def _on_text(op: Callable[[Tensor, Any], Tensor], x: Any, setting: Any) -> Tensor:
    """Strings take the shape that the op would give a tensor."""
    strings = x if isinstance(x, Text) else np.asarray(x, object)
    return cast(Tensor, strings.reshape(shape_after(lambda like: op(like, setting), strings.shape)))


@public
def reshape(x: TensorLike, newshape: ShapeLike) -> Tensor:
    """The same elements in another shape, in which one length may be -1 for whatever is left."""
    if is_text(x):
        return _on_text(reshape, x, newshape)
    x, shape = tensor(x), integers(newshape)
    if shape and x.shape and type(shape[0]) is int and shape[0] == len(x):
        shape = (x.shape[0], *shape[1:])  # What `len(x)` has stripped from a stand-in size.
    if -1 in shape:
        known = math.prod(length for length in shape if length != -1)
        if shape.count(-1) > 1 or not known or x.size % known:
            raise ValueError(f"Cannot reshape {x.shape}, with {x.size} elements, to {shape}.")
        shape = tuple(x.size // known if length == -1 else length for length in shape)
    return primitives.as_shape(x, lengths(shape))


@public
def ravel(x: TensorLike) -> Tensor:
    """All elements along one axis."""
    return reshape(x, -1)


@public
def expand_dims(x: TensorLike, axis: int | Sequence[int]) -> Tensor:
    """Inserts axes of length 1 at these positions of the result."""
    if is_text(x):
        return _on_text(expand_dims, x, axis)
    x = tensor(x)
    ndim = x.ndim + len(integers(axis))
    new, old = many_axes(axis, ndim), iter(x.shape)
    return primitives.as_shape(x, tuple(1 if i in new else next(old) for i in range(ndim)))


@public
def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    """Drops these axes of length 1, or all such."""
    if is_text(x):
        return _on_text(squeeze, x, axis)
    x = tensor(x)
    axes = many_axes(axis, x.ndim)
    if axis is not None and any(x.shape[i] != 1 for i in axes):
        raise ValueError(f"Cannot squeeze axis {axis} of shape {x.shape}, because its length is not 1.")
    return primitives.as_shape(x, tuple(length for i, length in enumerate(x.shape) if length != 1 or i not in axes))


@public
def transpose(x: TensorLike, axes: Sequence[int] | None = None) -> Tensor:
    """Puts the axes in this order, by default the reverse."""
    x = tensor(x)
    order = tuple(reversed(range(x.ndim))) if axes is None else many_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"`axes` must name each axis of shape {x.shape}, but got axes={axes}.")
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return primitives.as_shape(x, tuple(x.shape[axis] for axis in order))
    return primitives.transpose(x, axes=order)


@public
def swapaxes(x: TensorLike, axis1: int, axis2: int) -> Tensor:
    """Exchanges two axes."""
    x = tensor(x)
    first, second = one_axis(axis1, x.ndim), one_axis(axis2, x.ndim)
    return transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@public
def moveaxis(x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Moves axes to new positions, and keeps the order of the others."""
    x = tensor(x)
    sources, destinations = many_axes(source, x.ndim), many_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"`moveaxis` needs a destination for each source, but got {source} and {destination}.")
    placed = dict(zip(destinations, sources, strict=True))
    others = (i for i in range(x.ndim) if i not in sources)
    return transpose(x, [placed[i] if i in placed else next(others) for i in range(x.ndim)])


@public
def broadcast_to(x: TensorLike, shape: ShapeLike) -> Tensor:
    """Repeats along new leading axes and along axes of length 1."""
    x, shape = tensor(x), lengths(shape)
    return x if x.shape == shape else elementwise.broadcast(x, shape=shape)


@public
def tile(x: TensorLike, repeats: ShapeLike) -> Tensor:
    """Lays copies of the whole tensor side by side, this many along each axis."""
    x, counts = tensor(x), lengths(repeats)
    ndim = max(x.ndim, len(counts))
    pairs = list(zip(with_rank(counts, ndim), with_rank(x.shape, ndim), strict=True))
    spaced = reshape(x, [n for _, length in pairs for n in (1, length)])
    return reshape(broadcast_to(spaced, [n for pair in pairs for n in pair]), [math.prod(pair) for pair in pairs])


@public
def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    """Reverses the order along these axes, or along all."""
    x = tensor(x)
    axes = many_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


@public
def flipud(x: TensorLike) -> Tensor:
    """Reverses the first axis."""
    return flip(x, 0)


@public
def fliplr(x: TensorLike) -> Tensor:
    """Reverses the second axis."""
    return flip(x, 1)


@public
def rot90(array: TensorLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Turns by `k` right angles, from the first of two axes towards the second."""
    x, (turns,) = tensor(array), integers(k)
    plane = many_axes(axes, x.ndim)
    if len(plane) != 2:
        raise ValueError(f"`rot90` needs two axes, but got axes={axes}.")
    first, second = plane
    flipped = flip(x, {0: [], 1: [second], 2: [first, second], 3: [first]}[turns % 4])
    return swapaxes(flipped, first, second) if turns % 2 else flipped
