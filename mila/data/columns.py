"""One array of the user's, of any kind, as rows of numbers or of strings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import filterfalse
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import config, dtypes
from mila.data.schema import UNKNOWN, Schema
from mila.graph.text import is_missing, is_text

_SCANNED_BYTES = 1 << 20
_EXACT = dtypes.first_ambiguous("float32")
"""float32 holds every whole number up to this."""
_FEWEST_MERGED = 8
_ENCODE = (
    "Encode text and categories with `layers.TextVectorization`, `StringLookup` or `Hashing`, which may be part of the "
    "model if they read its inputs, or with `pandas.get_dummies`. A pretrained model has `preprocess` for that."
)


class Column:
    """An array whose first axis counts the samples. What is on disk stays there, and is read a batch at a time."""

    def __init__(self, values: Any, name: str, schema: Schema = UNKNOWN) -> None:
        self.name, self.given = name, values
        self.is_lazy = _is_lazy(values)
        values = schema.ordered(values, name)
        self.is_text = name.startswith("x") and _holds_text(values) and schema.takes_text
        if self.is_lazy:
            self.values = values if self.is_text else _lazy(values, name)
        else:
            self.values = _strings(values) if self.is_text else _in_memory(values, name)
        self.shape: tuple[int, ...] = self.values.shape
        self.dtype = np.dtype(object) if self.is_text else dtypes.NUMPY[self._program_dtype(schema)]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def needs_copy(self) -> bool:
        """Whether the values must be converted or gathered before a kernel can read them."""
        return self.is_lazy or self.values.dtype != self.dtype or not self.values.flags.c_contiguous

    def take(self, rows: slice | EllipsisType | NDArray[Any] = ...) -> NDArray[Any]:
        """These rows, contiguous and in the dtype that programs get."""
        if isinstance(self.values, np.ndarray) or not isinstance(rows, np.ndarray):
            taken = _dense(self.values[rows])
        else:
            ascending, places = np.unique(rows, return_inverse=True)
            taken = _dense(self.values[ascending])[places]
        if taken.dtype.kind == "u" and self.dtype.itemsize == 8 and (largest := taken.max(initial=0)) >= 2**63:
            raise ValueError(f"`{self.name}` holds {largest}, which int64 cannot. Number such ids anew, from zero.")
        with np.errstate(over="ignore"):
            return np.asarray(taken, self.dtype, order="C")

    def blocks(self, rows: range) -> Iterator[tuple[int, NDArray[Any]]]:
        """These rows, few at a time, each block after the number of its first."""
        stride = max(1, _SCANNED_BYTES // max(1, self.row_bytes))
        return ((start, self.take(slice(start, min(start + stride, rows.stop)))) for start in rows[::stride])

    def flaw(self, rows: range) -> str | None:
        """Names the first NaN or infinity in these rows."""
        if self.dtype.kind in "biuO":
            return None
        flaws = (flaw_in(block, self.name, range(start, rows.stop)) for start, block in self.blocks(rows))
        return next(filter(None, flaws), None)

    def refuse_merging(self) -> None:
        """Rounding to float32 is harmless unless a feature is large and varies little, as a minute's timestamps do."""
        is_rounded = not self.is_lazy and self.values.itemsize >= 8 and self.dtype == "float32"
        if not is_rounded or not self.shape or len(self) < _FEWEST_MERGED:
            return
        sample = self.values[:: self.values.nbytes // _SCANNED_BYTES + 1]
        if not _is_large(sample):
            return
        features = sample.reshape(-1, self.shape[-1] if sample.ndim > 1 else 1)
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = np.fmin.reduce(features), np.fmax.reduce(features)
            error = np.fmax.reduce(abs(features - features.astype("float32")))
            merged = (error > 0.5) & np.isfinite(error) & (high - low < 20 * error) & (high - low > 1e-13 * abs(high))
        if merged.any():
            feature = merged.argmax()
            raise ValueError(
                f"Feature {feature} of `{self.name}` runs from {low[feature]} to {high[feature]}, and float32 would "
                f"round it by {error[feature]:.3g}. Subtract an offset first, or build the model with "
                "dtype='float64'. If that precision is enough, pass `astype('float32')`."
            )

    def _holds_large_ids(self, schema: Schema) -> bool:
        """It searches a small array before it asks the schema, which has to look into the model."""
        if not self.is_lazy and self.values.nbytes < _SCANNED_BYTES:
            return _is_large(self.values) and schema.takes_ids
        return schema.takes_ids and (self.is_lazy or _is_large(self.values))

    def _program_dtype(self, schema: Schema) -> str:
        """Wide floats become `floatx` unless the model has a use for their digits, and wide integers int32 if they fit.

        What is on disk is not searched.
        """
        values = self.values
        if values.dtype.itemsize < 8:
            return dtypes.standardize(values.dtype)
        if values.dtype.kind == "f":
            return "float64" if schema.takes_float64 or self._holds_large_ids(schema) else config.floatx()
        fits = not self.is_lazy and values.min(initial=0) >= -(2**31) and values.max(initial=0) < 2**31
        return "int32" if fits else "int64"


def flaw_in(array: NDArray[Any], name: str, rows: Sequence[int] | None) -> str | None:
    """Names its first NaN or infinity. `rows` are the numbers that its rows have in the user's array."""
    if not dtypes.is_float(array.dtype.name) or (finite := np.isfinite(array)).all():
        return None
    place = np.unravel_index(finite.argmin(), finite.shape)
    row = f"{place[0]} of the batch" if rows is None else rows[place[0]]
    return f"`{name}` holds {array[place]} in row {row}"


def is_array(value: object) -> bool:
    """Whether this is one array: an array-like object, or numbers or strings in lists of any depth."""
    if not isinstance(value, list | tuple | range):
        return hasattr(value, "__array__") or _is_sparse(value)
    while isinstance(value, list | tuple | range) and value:
        present = next(filterfalse(is_missing, value), None)
        value = present if isinstance(present, str | bytes) else value[0]
    return isinstance(value, list | tuple | range) or bool(np.isscalar(value))


def to_columns(value: Any, name: str, schema: Schema) -> Any:
    """`value` with a `Column` in the place of each array."""
    if value is None:
        return None
    value = schema.by_name(value, name)
    if isinstance(value, Mapping):
        return {key: to_columns(item, f"{name}[{key!r}]", schema) for key, item in value.items()}
    if isinstance(value, list | tuple) and not is_array(value):
        items = [to_columns(item, f"{name}[{index}]", schema) for index, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    return Column(value, name, schema)


def _is_large(values: NDArray[Any]) -> bool:
    return bool(max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)) > _EXACT)


def _holds_text(values: Any) -> bool:
    if _is_lazy(values):
        return bool(values.dtype.kind in "OSUT")
    if hasattr(values, "iloc"):
        kinds = [values.dtype] if values.ndim == 1 else values.dtypes
        return all(kind.kind in "OU" for kind in kinds) and is_text(np.asarray(values))
    return is_text(list(values) if isinstance(values, tuple) else values)


def _strings(values: Any) -> NDArray[Any]:
    """An array of fixed width would pad every text to the longest."""
    return values if isinstance(values, np.ndarray) else np.asarray(values, object)


def _is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr")


def _is_lazy(values: Any) -> bool:
    """Memory maps, sparse matrices, and chunked stores such as h5py's and Zarr's."""
    return isinstance(values, np.memmap) or _is_sparse(values) or hasattr(type(values), "chunks")


def _dense(values: Any) -> Any:
    return values.toarray() if _is_sparse(values) else np.asarray(values)


def _lazy(values: Any, name: str) -> Any:
    if values.dtype.kind not in "biuf":
        raise ValueError(f"`{name}` must hold numbers, but has dtype {values.dtype}. {_ENCODE}")
    return values.tocsr() if _is_sparse(values) else values


def _in_memory(values: Any, name: str) -> NDArray[Any]:
    if hasattr(values, "iloc") and values.ndim == 2 and not all(map(_is_plain, values.dtypes)):
        return np.stack([_in_memory(series, f"{name}[{label!r}]") for label, series in values.items()], axis=1)
    if hasattr(values, "iloc") and values.ndim == 1 and values.dtype.kind in "biuf" and values.hasnans:
        values = values.to_numpy("float64", na_value=np.nan)
    if callable(values):
        raise ValueError(f"`{name}` is a function. To train on a generator, call it: `fit(generate())`.")
    array = _rectangular(values, name)
    if array.dtype.kind == "O" and array.ndim:  # Numbers or rows may be kept as objects.
        text = next((item for item in array.flat if isinstance(item, str | bytes)), None)
        if text is not None:
            raise _not_numbers(name, text)
        array = _rectangular(array.tolist(), name)
    if array.dtype.kind in "OSUTMmc":
        if array.dtype.kind == "O" and any(item is None for item in array.flat):
            raise ValueError(f"`{name}` holds None. Drop or fill in the missing values.")
        raise _not_numbers(name, array.item(0) if array.size else array.dtype)
    return array


def _not_numbers(name: str, example: object) -> ValueError:
    return ValueError(f"`{name}` must hold numbers, but holds values such as {example!r:.60}. {_ENCODE}")


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _rectangular(values: Any, name: str) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except ValueError:
        raise ValueError(
            f"The rows of `{name}` differ in length. Pad them, for example with `utils.pad_sequences`."
        ) from None
