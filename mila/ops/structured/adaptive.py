"""Pooling to a given size. Of `n` windows along a length `L`, window `i` runs from ⌊i·L/n⌋ to ⌈(i+1)·L/n⌉."""

from collections.abc import Callable

from mila.graph import Tensor, TensorLike, as_dtype, as_shape, elementwise, primitives, public
from mila.graph.sizes import Size
from mila.ops.channels import from_last, images_of
from mila.ops.logic import where
from mila.ops.operands import floats, widened
from mila.ops.structured.geometry import IntOrInts, per_axis

__all__ = ["adaptive_average_pool", "adaptive_max_pool"]


def _windows(x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor | None]:
    """Makes the axis two: the windows, and their taps. Shorter windows repeat a tap, and a mask tells the real ones."""
    length = x.shape[axis]
    if not isinstance(length, Size) and length % count == 0:
        return as_shape(x, (*x.shape[:axis], count, length // count, *x.shape[axis + 1 :])), None
    numbers = as_dtype(elementwise.index(shape=(count, 1)), "int64")
    starts, stops = numbers * length // count, ((numbers + 1) * length + count - 1) // count
    taps = starts + elementwise.index(shape=(length // count + 2,))
    is_real = taps < stops
    windows = primitives.pick(x, as_dtype(where(is_real, taps, starts), "int32"), axis)
    return windows, as_shape(is_real, is_real.shape + (1,) * (x.ndim - axis - 1))


def _largest(x: Tensor, axis: int, count: int) -> Tensor:
    return primitives.reduce_axes(_windows(x, axis, count)[0], "max", (axis + 1,))


def _average(x: Tensor, axis: int, count: int) -> Tensor:
    windows, is_real = _windows(widened(x), axis, count)
    if is_real is None:
        return primitives.reduce_axes(windows, "mean", (axis + 1,))
    total = primitives.reduce_axes(where(is_real, windows, 0), "sum", (axis + 1,))
    return total / primitives.reduce_axes(as_dtype(is_real, total.dtype), "sum", (1,))


def _pooled(
    owner: str,
    along: Callable[[Tensor, int, int], Tensor],
    inputs: TensorLike,
    output_size: IntOrInts,
    data_format: str | None,
) -> Tensor:
    x, layout = images_of(owner, floats(inputs), data_format)
    if not all(x.shape[1:-1]):
        raise ValueError(f"{owner} needs something to pool, but got lengths {x.shape[1:-1]}.")
    y = x
    for axis, count in enumerate(per_axis(owner, "output_size", output_size, x.ndim - 2), 1):
        y = along(y, axis, count)
    return from_last(as_dtype(y, x.dtype), layout)


@public
def adaptive_average_pool(inputs: TensorLike, output_size: IntOrInts, data_format: str | None = None) -> Tensor:
    """The means of windows that cover images of any size, `output_size` of them along each axis."""
    return _pooled("adaptive_average_pool", _average, inputs, output_size, data_format)


@public
def adaptive_max_pool(inputs: TensorLike, output_size: IntOrInts, data_format: str | None = None) -> Tensor:
    """The largest values of windows that cover images of any size, `output_size` of them along each axis."""
    return _pooled("adaptive_max_pool", _largest, inputs, output_size, data_format)
