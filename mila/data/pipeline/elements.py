"""An element of a dataset: arrays, NumPy scalars and strings, in tuples and dicts."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import config, dtypes, tree
from mila.graph.text import is_missing, is_text

_OBJECTS = np.dtype(object)
_PLAIN = int, float, list, range


def as_element(value: Any, stacks_lists: bool = False) -> Any:
    """A list of numbers or strings is an array. One of arrays is several parts, unless it `stacks_lists`."""
    if isinstance(value, Mapping):
        return {key: as_element(item, stacks_lists) for key, item in value.items()}
    if isinstance(value, tuple):
        items = [as_element(item, stacks_lists) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, list) and not stacks_lists:
        if any(map(_is_part, value)):
            return [as_element(item) for item in value]
        with suppress(ValueError):  # A later function may make an array of it.
            return as_leaf(value)
        return value
    return as_leaf(value)


def _is_part(item: Any) -> bool:
    return item is None or isinstance(item, Mapping) or getattr(item, "ndim", 0) > 0


def as_leaf(value: Any) -> Any:
    """What is no array, number, string or path stays as it is."""
    if isinstance(value, np.ndarray | np.number | np.bool_) and value.dtype.kind not in "SUT":
        return value
    if isinstance(value, str | bytes | os.PathLike):
        return value.item() if isinstance(value, np.generic) else os.fspath(value)
    is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return _as_array(value)[()] if is_array or isinstance(value, _PLAIN) else value


def _as_array(value: Any) -> NDArray[Any]:
    if isinstance(value, list) and value and isinstance(value[0], os.PathLike):
        value = list(map(os.fspath, value))
    try:
        array = np.asarray(value, object if is_text(value) else None)
    except ValueError:
        raise ValueError(
            "The rows of a list differ in length. Pad them with `utils.pad_sequences`, or give them one by one to "
            "`Dataset.from_generator` and use `padded_batch`."
        ) from None
    if isinstance(value, list) and array.dtype.kind in "OSU" and _mixes_kinds(np.asarray(value, object)):
        raise ValueError(
            "A list holds both strings and numbers. Put each kind in a list of its own, as in `(paths, labels)`."
        )
    if array.dtype.kind in "SUT":
        return array.astype(object)
    is_pythons = isinstance(value, _PLAIN) and not hasattr(_first_in(value), "dtype")
    return _narrowed(array) if is_pythons else array


def _mixes_kinds(items: NDArray[Any]) -> bool:
    return is_text(items) and any(isinstance(item, Real) and not is_missing(item) for item in items.flat)


def _first_in(value: Any) -> Any:
    return _first_in(value[0]) if isinstance(value, list | tuple) and value else value


def _narrowed(array: NDArray[Any]) -> NDArray[Any]:
    """As in TensorFlow, Python's numbers get 32 bits, unless their whole parts need more."""
    if array.dtype.kind == "i":
        return array.astype("int32") if abs(array).max(initial=0) < 2**31 else array
    if array.dtype.kind == "f" and not (abs(array[np.isfinite(array)]) > dtypes.first_ambiguous("float32")).any():
        return array.astype(config.floatx())
    return array


def shape_and_dtype(leaf: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    return (leaf.shape, leaf.dtype) if isinstance(leaf, np.ndarray | np.generic) else ((), _OBJECTS)


def copied(element: Any) -> Any:
    """For an element that is kept, since a function may write to what it is given."""
    return tree.map_structure(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, element)


def count_rows(who: str, batch: Any) -> int:
    shapes = [shape_and_dtype(leaf)[0] for leaf in tree.flatten(batch) if leaf is not None]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(f"`{who}` needs arrays with equally many rows, but got the shapes {shapes[:8]}.")
    return shapes[0][0]


def rows_at(batch: Any, index: Any) -> Any:
    """A copy of one row, or of several."""

    def take(leaf: Any) -> Any:
        rows = None if leaf is None else leaf[index]
        return np.array(rows) if isinstance(rows, np.ndarray) and isinstance(index, int) else rows

    return tree.map_structure(take, batch)


def rows_in(batch: Any) -> Iterator[Any]:
    return (rows_at(batch, index) for index in range(count_rows("unbatch", batch)))


def sketch(structure: Any) -> str:
    return str(tree.map_structure(lambda _: "*", structure))


def leaves_up_to(structure: Any, value: Any, name: str) -> list[Any]:
    """What `value` holds in the place of each leaf of `structure`, be that a list or a tuple itself."""
    if not tree.is_nested(structure):
        return [value]
    keys = sorted(structure) if isinstance(structure, dict) else range(len(structure))
    if isinstance(structure, dict):
        fits = isinstance(value, Mapping) and value.keys() == structure.keys()
    else:
        fits = isinstance(value, list | tuple) and len(value) == len(structure)
    if not fits:
        raise ValueError(f"Expected {name} to nest as {sketch(structure)}, but got {value!r:.80}.")
    return [leaf for key in keys for leaf in leaves_up_to(structure[key], value[key], name)]
