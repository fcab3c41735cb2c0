"""`associative_scan`: running totals by a function, in a number of calls that grows as the length's logarithm."""

from collections.abc import Callable
from typing import TypeVar

from mila.graph import Tensor, primitives, public
from mila.ops.control.turns import each, leaves, nested
from mila.ops.indexing import cut
from mila.ops.joining import concatenate, stack
from mila.ops.operands import one_axis, tensor
from mila.ops.shapes import flip, reshape

T = TypeVar("T")


@public
def associative_scan(f: Callable[[T, T], T], elems: T, reverse: bool = False, axis: int = 0) -> T:
    """`[a, f(a, b), f(f(a, b), c), ...]` along an axis of a tensor or a nest of them.

    `f` must be associative. It gets many slices at once, and must combine each pair of them by itself.
    """
    elems = each(tensor, elems)
    columns = leaves(elems)
    axis = one_axis(axis, min((x.ndim for x in columns), default=0))
    if any(x.shape[axis] != columns[0].shape[axis] for x in columns):
        shapes = " and ".join(str(x.shape) for x in columns)
        raise ValueError(f"`associative_scan` needs tensors of one length along axis {axis}, but got shapes {shapes}.")

    def combine(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        results = [tensor(y) for y in leaves(f(nested(elems, earlier), nested(elems, later)))]
        given, found = ([x.shape for x in xs] for xs in (later, results))
        if found != given:
            raise ValueError(f"The function of `associative_scan` must keep the shapes {given}, but gave {found}.")
        return results

    def in_order(xs: list[Tensor]) -> list[Tensor]:
        return [flip(x, axis) for x in xs] if reverse else xs

    # Halving a stand-in size again and again would leave many formulas to look into, for a shape that does not change.
    plain = [primitives.reshape(x, shape=tuple(map(int, x.shape))) for x in columns]
    scanned = zip(in_order(_scanned(combine, in_order(plain), axis)), columns, strict=True)
    result: T = nested(elems, [primitives.reshape(y, shape=x.shape) for y, x in scanned])
    return result


def _scanned(combine: Callable[..., list[Tensor]], xs: list[Tensor], axis: int) -> list[Tensor]:
    """The scan of the pairs gives the results at odd positions, and each other one follows from its predecessor."""

    def cuts(tensors: list[Tensor], *bounds: int | None) -> list[Tensor]:
        return [cut(x, axis, slice(*bounds)) for x in tensors]

    length = xs[0].shape[axis]
    if length < 2:
        return xs
    odd = _scanned(combine, combine(cuts(xs, 0, -1, 2), cuts(xs, 1, None, 2)), axis)
    even = cuts(xs, 1)
    if length > 2:
        later = combine(cuts(odd, (length - 1) // 2), cuts(xs, 2, None, 2))
        even = [concatenate(parts, axis) for parts in zip(even, later, strict=True)]
    return [_interleaved(a, b, axis, x.shape) for a, b, x in zip(even, odd, xs, strict=True)]


def _interleaved(even: Tensor, odd: Tensor, axis: int, shape: tuple[int, ...]) -> Tensor:
    pairs = odd.shape[axis]
    side_by_side = stack([cut(even, axis, slice(pairs)), odd], axis + 1)
    paired = reshape(side_by_side, (*shape[:axis], 2 * pairs, *shape[axis + 1 :]))
    if shape[axis] % 2:
        paired = concatenate([paired, cut(even, axis, slice(pairs, None))], axis)
    return paired
