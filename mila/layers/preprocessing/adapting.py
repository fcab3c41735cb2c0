"""Reading the data that `adapt` is given."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Samples: TypeAlias = ArrayLike | Iterable[object]
"""An array, or batches."""

_ROWS = 8192


def is_array(data: Any) -> bool:
    """Whether this holds samples, as an array or a list of plain values does, rather than batches."""
    if isinstance(data, list | tuple):
        first: Any = data[0] if data else None
        inputs = first[0] if isinstance(first, tuple) else first
        return isinstance(first, list) or np.ndim(inputs) == 0
    return isinstance(data, str) or hasattr(data, "__array__") or not hasattr(data, "__iter__")


def batches(data: Any, steps: int | None = None, dtype: Any = None) -> Iterator[NDArray[Any]]:
    """The inputs in an array, or in up to `steps` batches, each of which is `x` or `(x, y, ...)`."""
    if isinstance(data, Mapping):
        raise ValueError(f"`adapt` takes one feature, but got a dict with {list(data)[:5]}. Pass one of its entries.")
    if is_array(data):
        array = np.atleast_1d(np.asarray(data, dtype))
        rows = _ROWS if array.ndim > 1 else max(len(array), 1)
        parts = (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        inputs = (batch[0] if _has_targets(batch) else batch for batch in islice(data, steps))
        parts = (np.atleast_1d(np.asarray(x, dtype)) for x in inputs)
    empty = True
    for part in parts:
        if part.size:
            empty = False
            yield part
    if empty:
        raise ValueError("`adapt` got no data. Pass an array, or batches that have not been used up.")


def _has_targets(batch: Any) -> bool:
    return isinstance(batch, tuple) or (isinstance(batch, list) and bool(batch) and getattr(batch[0], "ndim", 0) > 0)
