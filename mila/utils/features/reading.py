"""From the tables, batches and samples that users hold to one checked column for each feature."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby, islice, repeat
from numbers import Real
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mila import dtypes, ops
from mila.data import INFINITE_CARDINALITY
from mila.data.schema import is_frame
from mila.graph import Tensor
from mila.graph.operators import Operators
from mila.graph.text import Text, as_array, is_missing, is_text, only_strings
from mila.layers import tf_data
from mila.layers.preprocessing.discretization import SUMMARIZED_AS_IN_KERAS
from mila.layers.preprocessing.precision import integers, whole
from mila.utils.features.kinds import Feature

Features: TypeAlias = Mapping[str, Feature]
Batch: TypeAlias = dict[str, NDArray[Any]]


def columns_of(owner: str, features: Features, data: Any) -> dict[str, Any]:
    """The features' values in a dict, a DataFrame or one of its rows. Those on the host become checked arrays."""
    if not (isinstance(data, Mapping) or hasattr(data, "iloc")):
        raise TypeError(f"{owner} takes a dict of features or a DataFrame, but got {data!r:.80}.")
    found: dict[str, Any] = {}
    for label, values in data.items():
        if str(label) in found:
            raise ValueError(f"{owner} got several columns named {label!r}. Drop or rename all but one.")
        if str(label) in features:
            found[str(label)] = values
    if missing := [name for name in features if name not in found]:
        raise ValueError(
            f"{owner} has no column of numbers or strings for the features {missing[:12]}. "
            f"It got {list(data.keys())[:20]}."
        )
    return {name: _on_host(_subject(owner, name), feature, found[name]) for name, feature in features.items()}


def _subject(owner: str, name: str) -> str:
    return f"The feature {name!r} of {owner}"


def _on_host(subject: str, feature: Feature, values: Any) -> Any:
    if isinstance(values, Operators | Text) or tf_data.is_stand_in(values):
        return values
    if feature.dtype == "string":
        return only_strings(subject, values)
    array = as_array(values)
    if array.dtype == object:
        items = [np.nan if is_missing(item) else item for item in array.flat]
        if others := [item for item in items if not isinstance(item, Real | np.bool_)]:
            raise _mismatch(subject, "numbers", repr(others[0]))
        array = np.reshape(items, array.shape)
    if array.dtype.kind in "OMmc":
        raise _mismatch(subject, "numbers", array.dtype.name)
    return array if dtypes.is_float(feature.dtype) else integers(subject, array)


def _mismatch(subject: str, wanted: str, found: str) -> TypeError:
    convert = "astype(str)" if wanted == "strings" else "pandas.to_numeric"
    return TypeError(f"{subject} takes {wanted}, but got {found:.60}. Convert it with `{convert}`, or change its kind.")


def conformed(owner: str, name: str, feature: Feature, x: Any) -> Any:
    """A column as its layer takes it: of its kind of dtype, and with at least two axes."""
    subject, takes_text = _subject(owner, name), feature.dtype == "string"
    if is_text(x) != takes_text and x.shape[:1] != (0,):
        raise _mismatch(subject, "strings" if takes_text else "numbers", x.dtype)
    if takes_text:
        x = only_strings(subject, x)
    elif dtypes.is_float(feature.dtype):
        x = ops.convert_to_tensor(x, feature.dtype)
    else:
        x = whole(subject, Tensor.of(x) if isinstance(x, np.ndarray) else ops.convert_to_tensor(x), np.inf)
    return _in_rows(x)


def _in_rows(x: Any) -> Any:
    """() -> (1, 1) and (N,) -> (N, 1). Other shapes stay."""
    return x.reshape((*x.shape, 1, 1)[: max(x.ndim, 2)])


def batches_of(owner: str, features: Features, data: Any) -> Iterator[Batch]:
    """One pass over a table, or over its batches or samples. Each may be followed by labels."""
    if isinstance(data, tuple) and len(data) > 1 and not _has_columns(_inputs_in(data[1])):
        data = data[0]
    sizes = chain(repeat(32, SUMMARIZED_AS_IN_KERAS), repeat(8192))  # Keras estimates quantiles from 32 rows at a time.
    if _has_columns(data):
        return _cut(_as_batch(columns_of(owner, features, data)), sizes)
    if not isinstance(data, Iterable) or isinstance(data, str):
        raise TypeError(f"{owner} adapts to a DataFrame, a dict or an iterable of them, but got {data!r:.80}.")
    if hasattr(data, "cardinality") and data.cardinality() == INFINITE_CARDINALITY:
        raise ValueError(f"{owner} cannot adapt to an endless dataset. Leave out `repeat`, or add `take`.")
    return _gathered((columns_of(owner, features, _inputs_in(item)) for item in data), sizes)


def _inputs_in(item: Any) -> Any:
    return item[0] if isinstance(item, tuple | list) and item else item


def _has_columns(data: Any) -> bool:
    return isinstance(data, Mapping) or is_frame(data)


def is_sample(columns: Mapping[str, Any]) -> bool:
    return any(x.ndim == 0 for x in columns.values())


def _as_batch(columns: Mapping[str, Any]) -> Batch:
    return {name: _in_rows(np.asarray(x)) for name, x in columns.items()}


def _cut(table: Batch, sizes: Iterator[int]) -> Iterator[Batch]:
    start, rows = 0, max(map(len, table.values()))
    while start < rows:
        stop = start + next(sizes)
        yield {name: x[start:stop] for name, x in table.items()}
        start = stop


def _gathered(items: Iterable[Mapping[str, Any]], sizes: Iterator[int]) -> Iterator[Batch]:
    for are_samples, run in groupby(items, is_sample):
        batches = map(_as_batch, run)
        while group := list(islice(batches, next(sizes) if are_samples else 1)):
            yield {name: np.concatenate([batch[name] for batch in group]) for name in group[0]}


class Spool:
    """Batches that wait in a temporary file, which several spools may share."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: list[int] = []

    def append(self, batch: NDArray[Any]) -> None:
        self._offsets.append(self._file.tell())
        pickle.dump(batch, self._file)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)
