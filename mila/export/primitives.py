"""The primitives that are not elementwise, in ONNX."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mila import dtypes
from mila.backend.core import Ints
from mila.backend.core.faults import Bounds
from mila.export.draft import GOING, TURN, Draft, Port, exported
from mila.export.elementwise import as_number, named, number
from mila.graph import Op, Tensor
from mila.graph import primitives as ops


def _window(draft: Draft, y: Tensor, x: Tensor, *, starts: Ints, steps: Ints, shape: Ints) -> str:
    """Going backwards, the end is counted from the end of the axis, so that it can lie before the first element."""
    axes = zip(starts, steps, shape, x.shape, strict=True)
    ends = [start + step * count - (length if step < 0 else 0) for start, step, count, length in axes]
    return draft.add("Slice", x, starts, ends, range(x.ndim), steps)


def check(draft: Draft, *tensors: Tensor, bounds: tuple[Bounds, ...]) -> None:
    for x, (low, high, _) in zip(tensors, bounds, strict=True):
        above, below = draft.add("LessOrEqual", number(low, x), x), draft.add("LessOrEqual", x, number(high, x))
        draft.require(draft.add("And", above, below), f"valid ids in {draft.owner}")


def _from_start(draft: Draft, indices: Tensor) -> Tensor | str:
    """ONNX would count a negative index from the end. It becomes one that is out of range."""
    if indices.host is not None and (indices.host >= 0).all():
        return indices
    is_negative = draft.add("Less", indices, number(0, indices))
    return draft.add("Where", is_negative, number(-(2**31), indices), indices)


def _pad(draft: Draft, y: Tensor, x: Tensor, *, starts: Ints, steps: Ints, shape: Ints) -> str:
    if set(steps) <= {1}:
        after = [length - start - count for length, start, count in zip(shape, starts, x.shape, strict=True)]
        return draft.add("Pad", x, [*starts, *after])
    spread = draft.add("Pad", x, [0] * x.ndim + [1] * x.ndim)  # Each gap gathers the zero at the end of its axis.
    for axis, (start, step, count) in enumerate(zip(starts, steps, x.shape, strict=True)):
        sources = np.full(shape[axis], count, "int64")
        sources[start + step * np.arange(count)] = np.arange(count)
        spread = draft.add("Gather", spread, sources, axis=axis)
    return spread


def _reduce(draft: Draft, y: Tensor, x: Tensor, *, kind: str, start: int, stop: int) -> str:
    if kind == "variance":
        centred = draft.add("Sub", x, draft.add("ReduceMean", x, range(start, stop)))
        return draft.add("ReduceMean", draft.add("Mul", centred, centred), range(start, stop), keepdims=0)
    return draft.cast(draft.add(f"Reduce{kind.title()}", as_number(draft, x), range(start, stop), keepdims=0), y.dtype)


def _argmax(draft: Draft, y: Tensor, x: Tensor, *, axis: int) -> str:
    return draft.cast(draft.add("ArgMax", as_number(draft, x), axis=axis, keepdims=0), y.dtype)


def _cumprod(draft: Draft, y: Tensor, x: Tensor, *, axis: int) -> str:
    """A loop, since few versions of ONNX have the op."""
    outer, length, inner = x.spec.around(axis)
    dtype = x.dtype if dtypes.is_float(x.dtype) else "int64"
    lines = draft.reshape(draft.cast(x, dtype), (outer, length, inner))

    def turn(position: str, going: str, product: str) -> list[str]:
        product = draft.add("Mul", product, draft.add("Gather", lines, position, axis=1))
        return [going, product, product]

    matrix = Port(dtype, (None, None))
    body = draft.subgraph("body", [TURN, GOING, matrix], [GOING, matrix, matrix], turn)
    ones = draft.add("Expand", np.ones((), exported(dtype)), (outer, inner))
    _, products = draft.add_with_subgraphs(2, "Loop", length, np.array(True), ones, subgraphs=[body])
    return draft.cast(draft.reshape(draft.add("Transpose", products, perm=(1, 0, 2)), y.shape), y.dtype)


def ascending_order(draft: Draft, x: Any, length: int) -> str:
    return draft.add_several(2, "TopK", x, [length], largest=0)[1]


def _matmul(draft: Draft, y: Tensor, a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> str:
    swapped = [*range(y.ndim - 2), y.ndim - 1, y.ndim - 2]
    sides = (draft.add("Transpose", x, perm=swapped) if swap else x for x, swap in ((a, transpose_a), (b, transpose_b)))
    return draft.add("MatMul", *sides)


def _scattered(draft: Draft, y: Tensor, x: Any, updates: Tensor, indices: Any, count: int, axis: int, how: str) -> str:
    """Sees all tensors as (before, along, after) the axis."""
    before, _, after = y.spec.around(axis)
    places = draft.add("Expand", draft.reshape(indices, (1, count, 1)), (before, count, after))
    values = draft.reshape(draft.cast(updates, y.dtype), (before, count, after))
    return draft.add("ScatterElements", x, places, values, axis=1, reduction=how)


def _scatter(draft: Draft, y: Tensor, x: Tensor, updates: Tensor, indices: Tensor, *, axis: int) -> str:
    rows = draft.reshape(x, x.spec.around(axis))
    places = _from_start(draft, indices)
    return draft.reshape(_scattered(draft, y, rows, updates, places, indices.size, axis, "none"), y.shape)


def _scatter_add(draft: Draft, y: Tensor, updates: Tensor, indices: Tensor, *, axis: int, length: int, **_: Any) -> str:
    """Indices outside the axis go to one more slice, which is then dropped."""
    before, _length, after = y.spec.around(axis)
    spare = number(length, indices)
    inside = draft.add("Where", draft.add("Less", indices, number(0, indices)), spare, draft.add("Min", indices, spare))
    zeros = draft.add("Expand", number(0, y), (before, length + 1, after))
    sums = _scattered(draft, y, zeros, updates, inside, indices.size, axis, "add")
    return draft.reshape(draft.add("Slice", sums, [0], [length], [1]), y.shape)


TRANSLATIONS: dict[Op, Callable[..., Any]] = {
    ops.reshape: lambda draft, y, x, shape: draft.reshape(x, shape),
    ops.stop_gradient: named("Identity"),
    ops.copy: named("Identity"),
    ops.transpose: lambda draft, y, x, axes: draft.add("Transpose", x, perm=axes),
    ops.window: _window,
    ops.pad: _pad,
    ops.concatenate: lambda draft, y, *parts, axis: draft.add("Concat", *parts, axis=axis),
    ops.split: lambda draft, y, x, axis, sizes: draft.add_several(len(sizes), "Split", x, sizes, axis=axis),
    ops.reduce: _reduce,
    ops.argmax: _argmax,
    ops.cumsum: lambda draft, y, x, axis: draft.add("CumSum", x, axis),
    ops.cumprod: _cumprod,
    ops.argsort: lambda draft, y, x: draft.cast(ascending_order(draft, as_number(draft, x), x.shape[-1]), y.dtype),
    ops.matmul: _matmul,
    ops.gather: lambda draft, y, x, indices, axis, **_: draft.add("Gather", x, _from_start(draft, indices), axis=axis),
    ops.scatter: _scatter,
    ops.scatter_add: _scatter_add,
}
