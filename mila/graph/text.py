"""Strings in a traced function.

No device holds them. The host turns them into numbers before each run, and those are further inputs of the program.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import dtypes
from mila.backend.core import Spec
from mila.backend.policy import device
from mila.graph.scope import eagerly
from mila.graph.tensor import Tensor
from mila.graph.trace import Trace

Strings: TypeAlias = NDArray[np.object_]

ENCODE_IT = "Give it to `TextVectorization`, `StringLookup` or `Hashing` first."


def is_text(x: object) -> bool:
    """Whether this is a string, an array or list of them, or a stand-in for such. Some or all may be missing."""
    while isinstance(x, list) and x:
        x = next(filterfalse(is_missing, x), None)
    if not isinstance(x, np.ndarray):
        return isinstance(x, str | bytes | Text)
    if x.dtype != object or not x.size:
        return x.dtype.kind in "SUT"
    return any(isinstance(item, str | bytes) for item in x.flat) or all(map(is_missing, x.flat))


def is_missing(item: object) -> bool:
    """Whether it is None, NaN or the `NA` of pandas."""
    return item is None or (isinstance(item, float) and math.isnan(item)) or type(item).__name__ == "NAType"


def as_array(values: Any) -> NDArray[Any]:
    """`numpy.asarray`, which for text would spell out a missing value and pad every string to the longest."""
    return np.asarray(values, object if is_text(list(values) if isinstance(values, tuple) else values) else None)


def only_strings(owner: str, text: Any) -> Any:
    """The text, as an array or a stand-in. Anything else in it raises, once its values are read."""
    if isinstance(text, Text):
        return text.derived(text.shape, _checked, owner)
    return _checked(np.asarray(text, object), owner)


def _checked(strings: Strings, owner: str) -> Strings:
    for index, item in enumerate(strings.flat):
        if not isinstance(item, str | bytes):
            raise TypeError(
                f"{owner} takes strings, but item {index} is {item!r:.60}. "
                "Fill missing values, and convert numbers with `str`."
            )
    return strings


class Lookup(NamedTuple):
    """How the host makes an array: from another, or from the text argument with the number `source`."""

    function: Callable[..., NDArray[Any]]
    source: Lookup | int
    settings: tuple[Any, ...] = ()


class Lookups:
    """The text arguments of one call, and what has been made of them."""

    def __init__(self, texts: Sequence[NDArray[Any]]) -> None:
        self._made: dict[Lookup | int, NDArray[Any]] = {n: np.asarray(x, object) for n, x in enumerate(texts)}

    def __getitem__(self, lookup: Lookup | int) -> NDArray[Any]:
        if lookup not in self._made:
            assert isinstance(lookup, Lookup)
            with eagerly(), device("cpu"):
                self._made[lookup] = lookup.function(self[lookup.source], *lookup.settings)
        return self._made[lookup]


@dataclass(eq=False, repr=False)
class Text:
    """Stands for an array of strings."""

    shape: tuple[int, ...]
    trace: Trace
    source: Lookup | int = 0
    lookups: Lookups | None = None
    """Those of the call that is traced. While a functional model is put together, there are none."""
    unknown_length: int = 0
    """Then this stands in for a length that the strings decide."""

    dtype = "string"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def reshape(self, shape: tuple[int, ...]) -> Text:
        return self.derived(shape, np.reshape, shape)

    def __getitem__(self, index: Any) -> Text:
        parts = index if isinstance(index, tuple) else (index,)
        if not all(isinstance(part, int | slice | EllipsisType | None) for part in parts):
            raise ValueError(f"In a traced function, strings take only integers and slices as an index, not {index!r}.")
        shape = shape_after(lambda like: like[index], self.shape)
        return self.derived(shape, _indexed, *(_hashable(part) for part in parts))

    def derived(self, shape: tuple[int, ...], function: Callable[..., Strings], *settings: Any) -> Text:
        return Text(shape, self.trace, Lookup(function, self.source, settings), self.lookups, self.unknown_length)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        raise ValueError(
            f"Expected numbers, but got text. {ENCODE_IT} Python of your own can work on strings in `Dataset.map`, "
            "or as a `standardize` function."
        )

    def __repr__(self) -> str:
        return f"<traced text shape={self.shape}>"


def shape_after(op: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> tuple[int, ...]:
    with (aside := Trace()).active():
        return op(aside.input(Spec(shape, "int32"))).shape


def _hashable(part: Any) -> Any:
    return (part.start, part.stop, part.step) if isinstance(part, slice) else part


def _indexed(strings: Strings, *parts: Any) -> Strings:
    return np.asarray(strings[tuple(slice(*part) if isinstance(part, tuple) else part for part in parts)], object)


def numbers_from(
    text: Any, function: Callable[[Strings], NDArray[Any]], shape: Sequence[int | None], dtype: str
) -> Tensor:
    """`function(text)`, which gives an array of this dtype and shape, with None for a length that the strings decide.

    The function must be equal from trace to trace, as a layer's method is, for a program to be found again.
    """
    if not isinstance(text, Text):
        with eagerly(), device("cpu"):
            numbers = function(np.asarray(text, object))
        return Tensor.of(numbers)
    if text.lookups is None:
        return text.trace.input(Spec(tuple(text.unknown_length if size is None else size for size in shape), dtype))
    text.trace.lookups.append(lookup := Lookup(function, text.source))
    assert dtypes.standardize(text.lookups[lookup].dtype) == dtype
    return text.trace.input(Spec(text.lookups[lookup].shape, dtype))


@dataclass(eq=False)
class Spelled:
    """Stands for the strings that the host makes of a program's output."""

    ids: Any
    spell: Callable[[NDArray[Any]], NDArray[Any]]

    dtype = "string"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.ids.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        raise ValueError("Strings made from ids exist only once a step has ended, so they can only be its result.")
