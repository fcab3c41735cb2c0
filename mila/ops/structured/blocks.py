"""Moves blocks of pixels into the channels, and back."""

import math
from functools import reduce
from operator import add
from typing import NamedTuple

from mila import checks
from mila.backend.core import Ints
from mila.graph import Tensor, TensorLike, as_shape, primitives, public
from mila.graph.op import Single
from mila.ops.channels import data_format_of
from mila.ops.operands import tensor
from mila.ops.shapes import transpose
from mila.ops.structured.geometry import IntOrInts, per_axis

__all__ = ["depth_to_space", "fold", "space_to_depth", "unfold"]

_AXES = "batch, channels, height, width"


def _of_rank(owner: str, x: TensorLike, rank: int, axes: str) -> Tensor:
    x = tensor(x)
    if x.ndim != rank:
        raise ValueError(f"{owner} expected {rank} axes, {axes}, but got shape {x.shape}.")
    return x


class _Slide(NamedTuple):
    """How a window moves along one axis."""

    length: int
    taps: int
    gap: int
    margin: int
    stride: int

    @property
    def padded(self) -> int:
        return self.length + 2 * self.margin

    @property
    def places(self) -> int:
        return (self.padded - (self.taps - 1) * self.gap - 1) // self.stride + 1


def _slides(
    owner: str, lengths: Ints, size: IntOrInts, dilation: IntOrInts, padding: IntOrInts, stride: IntOrInts
) -> list[_Slide]:
    taps, gaps = per_axis(owner, "kernel_size", size, 2), per_axis(owner, "dilation", dilation, 2)
    margins, strides = per_axis(owner, "padding", padding, 2, least=0), per_axis(owner, "stride", stride, 2)
    slides = list(map(_Slide, lengths, taps, gaps, margins, strides))
    if any(slide.places < 1 for slide in slides):
        raise ValueError(f"{owner} cannot fit a window of {taps} with dilation={gaps} into {lengths}. Add `padding`.")
    return slides


def _along(op: Single, x: Tensor, axis: int, start: int, step: int, length: int) -> Tensor:
    """`window` or `pad` along one axis."""

    def only_there(value: int, others: Ints) -> Ints:
        return *others[:axis], value, *others[axis + 1 :]

    starts, steps = only_there(start, (0,) * x.ndim), only_there(step, (1,) * x.ndim)
    return op(x, starts=starts, steps=steps, shape=only_there(length, x.shape))


def _gathered(x: Tensor, axis: int, slide: _Slide) -> Tensor:
    """What each tap meets along the axis, one tap after another along axis 1."""
    x = _along(primitives.pad, x, axis, slide.margin, 1, slide.padded) if slide.margin else x
    starts = range(0, slide.taps * slide.gap, slide.gap)
    taps = (_along(primitives.window, x, axis, start, slide.stride, slide.places) for start in starts)
    return primitives.concatenate(*taps, axis=1)


def _scattered(x: Tensor, axis: int, slide: _Slide) -> Tensor:
    """The transpose of `_gathered`."""
    taps = (_along(primitives.window, x, 1, tap, 1, 1) for tap in range(slide.taps))
    spread = (
        _along(primitives.pad, values, axis, tap * slide.gap, slide.stride, slide.padded)
        for tap, values in enumerate(taps)
    )
    return _along(primitives.window, reduce(add, spread), axis, slide.margin, 1, slide.length)


@public
def unfold(
    x: TensorLike, kernel_size: IntOrInts, dilation: IntOrInts = 1, padding: IntOrInts = 0, stride: IntOrInts = 1
) -> Tensor:
    """Each window as a column: (batch, channels, height, width) -> (batch, channels × taps, windows)."""
    x = _of_rank("unfold", x, 4, _AXES)
    batch, channels, height, width = x.shape
    rows, columns = _slides("unfold", (height, width), kernel_size, dilation, padding, stride)
    planes = as_shape(x, (batch * channels, 1, height, width))
    y = _gathered(_gathered(planes, 3, columns), 2, rows)
    return as_shape(y, (batch, channels * rows.taps * columns.taps, rows.places * columns.places))


@public
def fold(
    x: TensorLike,
    output_size: IntOrInts,
    kernel_size: IntOrInts,
    dilation: IntOrInts = 1,
    padding: IntOrInts = 0,
    stride: IntOrInts = 1,
) -> Tensor:
    """Puts the columns of `unfold` back into images of `output_size`. Where windows overlap, they are summed."""
    x = _of_rank("fold", x, 3, "batch, channels × taps, windows")
    lengths = per_axis("fold", "output_size", output_size, 2)
    rows, columns = _slides("fold", lengths, kernel_size, dilation, padding, stride)
    batch, depth, windows = x.shape
    taps, places = rows.taps * columns.taps, (rows.places, columns.places)
    if depth % taps or windows != math.prod(places):
        raise ValueError(
            f"fold expected shape (batch, a multiple of {taps}, {math.prod(places)}) for output_size={lengths}, "
            f"but got {x.shape}. Pass the arguments that `unfold` had."
        )
    planes = batch * (depth // taps)
    y = _scattered(as_shape(x, (planes * rows.taps, columns.taps, *places)), 3, columns)
    y = _scattered(as_shape(y, (planes, rows.taps, rows.places, columns.length)), 2, rows)
    return as_shape(y, (batch, depth // taps, *lengths))


def _blocked(owner: str, x: TensorLike, block_size: int, data_format: str | None) -> tuple[Tensor, int, bool]:
    """The images, the side of a block, and whether the channels come first."""
    is_first = data_format_of(owner, data_format) == "channels_first"
    x = _of_rank(owner, x, 4, _AXES if is_first else "batch, height, width, channels")
    return x, checks.integer(owner, "block_size", block_size, least=2), is_first


def _lengths(x: Tensor, is_first: bool) -> Ints:
    """The batch, height, width and channels."""
    return (x.shape[0], *x.shape[2:], x.shape[1]) if is_first else x.shape


@public
def space_to_depth(x: TensorLike, block_size: int, data_format: str | None = "channels_last") -> Tensor:
    """Makes a pixel of each square block. Its channels are in the order of the block's own values, in either layout."""
    x, n, is_first = _blocked("space_to_depth", x, block_size, data_format)
    batch, height, width, channels = _lengths(x, is_first)
    if height % n or width % n:
        raise ValueError(f"space_to_depth cannot cut lengths {height, width} into blocks of {n}. Pad or crop first.")
    rows, columns = height // n, width // n
    if is_first:
        y = transpose(as_shape(x, (batch, channels, rows, n, columns, n)), (0, 1, 3, 5, 2, 4))
        return as_shape(y, (batch, channels * n * n, rows, columns))
    y = transpose(as_shape(x, (batch, rows, n, columns, n * channels)), (0, 1, 3, 2, 4))
    return as_shape(y, (batch, rows, columns, n * n * channels))


@public
def depth_to_space(x: TensorLike, block_size: int, data_format: str | None = "channels_last") -> Tensor:
    """Spreads each pixel's channels over a square block. It undoes `space_to_depth`."""
    x, n, is_first = _blocked("depth_to_space", x, block_size, data_format)
    batch, rows, columns, depth = _lengths(x, is_first)
    channels, left_over = divmod(depth, n * n)
    if left_over:
        raise ValueError(f"depth_to_space needs a multiple of {n * n} channels for blocks of {n}, but got {depth}.")
    if is_first:
        y = transpose(as_shape(x, (batch, channels, n, n, rows, columns)), (0, 1, 4, 2, 5, 3))
        return as_shape(y, (batch, channels, rows * n, columns * n))
    y = transpose(as_shape(x, (batch, rows, columns, n, n * channels)), (0, 1, 3, 2, 4))
    return as_shape(y, (batch, rows * n, columns * n, channels))
