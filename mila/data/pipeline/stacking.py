"""Joining elements into a batch. Several threads may put them in at once."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import tree
from mila.data.pipeline.elements import leaves_up_to, shape_and_dtype, sketch


class Stack:
    """Each row goes straight to its place, while it is still in its worker's cache."""

    def __init__(self, count: int) -> None:
        self._count, self._opening = count, threading.Lock()
        self._columns: list[NDArray[Any]] | None = None
        self._misfits: list[tuple[int, int, Any]] = []

    def put(self, place: int, element: Any) -> None:
        leaves = tree.flatten(element)
        kinds = list(map(shape_and_dtype, leaves))
        with self._opening:
            if self._columns is None:
                self._first, self._outline, self._kinds = element, tree.outline(element), kinds
                self._columns = [np.empty((self._count, *shape), dtype) for shape, dtype in kinds]
        if tree.outline(element) != self._outline:
            raise ValueError(f"Cannot batch elements that nest as {sketch(self._first)} and {sketch(element)}.")
        for number, leaf in enumerate(leaves):
            if kinds[number] == self._kinds[number]:
                self._columns[number][place] = leaf
            else:
                self._misfits.append((number, place, leaf))

    def whole(self) -> Any:
        columns: list[Any] = self._columns or []
        for number, place, leaf in self._misfits:
            (shape, dtype), column = shape_and_dtype(leaf), columns[number]
            if shape != column.shape[1:]:
                first, second = sorted([column.shape[1:], shape])
                raise ValueError(
                    f"Cannot batch elements of the shapes {first} and {second}. Resize them in `map`, or use "
                    "`padded_batch`."
                )
            columns[number] = column.astype(np.result_type(column, dtype), copy=False)
            columns[number][place] = leaf
        return tree.pack_sequence_as(self._first, map(_unless_absent, columns))


def _unless_absent(column: NDArray[Any]) -> NDArray[Any] | None:
    """A part that is None in every element, such as their weights, is None in the batch."""
    return None if column.dtype.kind == "O" and column.size and all(x is None for x in column.flat) else column


class PaddedStack:
    """`shapes` and `fills` nest like an element. A length of None or -1 is that of the longest row."""

    def __init__(self, shapes: Any, fills: Any, count: int) -> None:
        self._shapes, self._fills, self._rows = shapes, fills, [None] * count

    def put(self, place: int, element: Any) -> None:
        self._rows[place] = element

    def whole(self) -> Any:
        first = self._rows[0]
        columns = tree.flatten(tree.map_structure(lambda *leaves: _Column(leaves), *self._rows))
        shapes = [None] * len(columns) if self._shapes is None else leaves_up_to(first, self._shapes, "`padded_shapes`")
        is_shared = not tree.is_nested(self._fills)
        fills = [self._fills] * len(columns) if is_shared else leaves_up_to(first, self._fills, "`padding_values`")
        return tree.pack_sequence_as(first, map(_Column.padded, columns, shapes, fills))


def padded_lengths(shape: Any) -> tuple[int | None, ...]:
    """One of the `padded_shapes`, with None for the length of the longest row."""
    return tuple(None if size == -1 else size for size in np.array(shape, object, ndmin=1).tolist())


class _Column:
    def __init__(self, leaves: tuple[Any, ...]) -> None:
        self._leaves = leaves
        self._shapes, self._dtypes = zip(*map(shape_and_dtype, leaves), strict=True)

    def padded(self, wanted: Any, fill: Any) -> NDArray[Any]:
        shape = self._shape(wanted)
        # An empty row, such as `[]`, has no dtype of its own.
        dtypes = [dtype for own, dtype in zip(self._shapes, self._dtypes, strict=True) if 0 not in own]
        dtype = np.result_type(*set(dtypes or self._dtypes))
        batch = np.full((len(self._leaves), *shape), _filling(fill, dtype), dtype)
        for place, (leaf, own) in enumerate(zip(self._leaves, self._shapes, strict=True)):
            corner: Any = (place, *map(slice, own))
            batch[corner] = leaf
        return batch

    def _shape(self, wanted: Any) -> list[int]:
        wanted = (None,) * len(self._shapes[0]) if wanted is None else padded_lengths(wanted)
        for own in self._shapes:
            is_too_long = any(size is not None and n > size for n, size in zip(own, wanted, strict=False))
            if is_too_long or len(own) != len(wanted):
                raise ValueError(
                    f"Cannot pad an element of shape {own} to {wanted}. Cut it in `map`, or give "
                    "`padded_shapes` a length that is large enough, or None, for each of its axes."
                )
        longest = map(max, zip(*self._shapes, strict=True))
        return [most if size is None else size for size, most in zip(wanted, longest, strict=True)]


def _filling(fill: Any, dtype: np.dtype[Any]) -> Any:
    if fill is None:
        return "" if dtype.kind == "O" else 0
    if dtype.kind in "biu" and np.asarray(fill).astype(dtype) != fill:
        raise ValueError(f"Cannot pad {dtype} values with {fill!r}. Choose other `padding_values`, or cast in `map`.")
    return fill
