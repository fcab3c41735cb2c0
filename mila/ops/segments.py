"""Reductions over the rows that share an id. Ids outside the segments are skipped."""

from collections.abc import Callable

from mila import dtypes
from mila.backend.core import Spec
from mila.backend.regions.region import neutral
from mila.graph import Tensor, TensorLike, primitives, public
from mila.graph.op import Gradients, composite
from mila.ops.arithmetic import maximum, minimum, multiply
from mila.ops.control.associative import associative_scan
from mila.ops.creation import full, ones_like
from mila.ops.indexing import ids_or
from mila.ops.joining import concatenate
from mila.ops.logic import where
from mila.ops.operands import known, lengths, tensor, widened
from mila.ops.overflow import unwrapped
from mila.ops.shapes import reshape

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]

COMBINED_BY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"max": maximum, "min": minimum, "prod": multiply}


def reduced(kind: str, values: Tensor, ids: Tensor, count: int) -> Tensor:
    """The `sum`, `prod`, `max` or `min` of the rows with each id. All ids must be below `count`."""
    if kind == "sum":
        sums = primitives.scatter_add(values, ids, axis=0, length=count, dtype=dtypes.accumulator(values.dtype))
        return tensor(sums, values.dtype)
    if kind == "prod":
        return tensor(_folded(widened(values), ids, kind=kind, count=count), values.dtype)
    return _extreme(values, ids, kind=kind, count=count)


def _folded(values: Tensor, ids: Tensor, *, kind: str, count: int) -> Tensor:
    """With the rows in the order of their ids, a scan that starts anew at each id ends on each segment's result."""

    def combine(earlier: tuple[Tensor, Tensor], later: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (earlier_id, earlier_value), (later_id, later_value) = earlier, later
        return later_id, COMBINED_BY[kind](where(earlier_id == later_id, earlier_value, start), later_value)

    start = full((1, *values.shape[1:]), neutral(kind, values.dtype), values.dtype)
    order = primitives.argsort(ids)
    ranked = reshape(primitives.pick(ids, order, 0), (*ids.shape, *[1] * (values.ndim - 1)))
    _, running = associative_scan(combine, (ranked, primitives.pick(values, order, 0)))
    sizes = reduced("sum", ones_like(ids), ids, count)
    return primitives.pick(concatenate([start, running]), where(sizes > 0, primitives.cumsum(sizes, axis=0), 0), 0)


@composite(lambda values, ids, *, kind, count: Spec((count, *values.shape[1:]), values.dtype))
def _extreme(values: Tensor, ids: Tensor, *, kind: str, count: int) -> Tensor:
    return _folded(values, ids, kind=kind, count=count)


@_extreme.gradient
def _(dy: Tensor, y: Tensor, values: Tensor, ids: Tensor, *, kind: str, count: int) -> Gradients:
    is_extreme = values == primitives.pick(y, ids, 0)
    ties = reduced("sum", tensor(is_extreme, "int32"), ids, count)
    return where(is_extreme, primitives.pick(widened(dy) / maximum(ties, 1), ids, 0), 0), None


def _segments(kind: str, data: TensorLike, segment_ids: TensorLike, num_segments: int | None) -> Tensor:
    name, data, ids = f"segment_{kind}", tensor(data), tensor(segment_ids)
    if ids.ndim != 1 or ids.shape != data.shape[:1]:
        raise ValueError(f"`{name}` needs one id for each row of shape {data.shape}, but got {ids.shape}.")
    if num_segments is None:
        num_segments = int(known(name, tensor(ids, "int64"), "Pass `num_segments`").max(initial=-1)) + 1
    (count,) = lengths(num_segments)

    def of(values: Tensor) -> Tensor:
        return reduced(kind, values, ids_or(count, ids, count), count + 1)[:count]

    soon_overflows = kind == "prod" or (kind == "sum" and data.spec.itemsize < 4)
    return unwrapped(name, of, data) if soon_overflows else of(data)


@public
def segment_sum(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """Sums the rows that share an id, and skips ids outside the segments. A traced function needs `num_segments`."""
    return _segments("sum", data, segment_ids, num_segments)


@public
def segment_prod(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """As `segment_sum`, for products."""
    return _segments("prod", data, segment_ids, num_segments)


@public
def segment_max(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """As `segment_sum`, for the largest elements. An empty segment gives -inf, or the least integer."""
    return _segments("max", data, segment_ids, num_segments)


@public
def segment_min(
    data: TensorLike, segment_ids: TensorLike, num_segments: int | None = None, sorted: bool = False
) -> Tensor:
    """As `segment_sum`, for the smallest elements. An empty segment gives inf, or the greatest integer."""
    return _segments("min", data, segment_ids, num_segments)
