"""Data types. As in Keras, a dtype is its name."""

from functools import reduce
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DTypeLike: TypeAlias = str | type | np.dtype[Any] | None

HALVES = ("float16", "bfloat16")
PRECISION = {"float16": (10, 2.0**-14), "bfloat16": (7, 2.0**-126)}
"""The bits of fraction, and the least normal number."""
FLOATS = (*HALVES, "float32", "float64")
INTEGERS = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64")
NUMPY: dict[str, np.dtype[Any]] = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in ("bool", *INTEGERS, *FLOATS)
}
ITEMSIZE = {name: dtype.itemsize for name, dtype in NUMPY.items()}
_NAMES: dict[Any, str] = {
    **{name: name for name in NUMPY},
    **{dtype: name for name, dtype in NUMPY.items()},
    **dict.fromkeys((float, "float"), "float32"),
    **dict.fromkeys((int, "int"), "int32"),
}


def standardize(dtype: DTypeLike) -> str:
    """The name of a dtype given as a string, a Python type or a NumPy dtype."""
    try:
        name = _NAMES.get(dtype) or np.dtype(dtype).name
    except TypeError:
        name = None
    if dtype is None or name not in NUMPY:
        raise ValueError(f"Unsupported dtype {dtype!r}. Use one of {', '.join(NUMPY)}.")
    return name


def first_ambiguous(dtype: str) -> int:
    """The least integer that a float of this dtype also gives for a neighbour."""
    fraction_bits = PRECISION[dtype][0] if dtype in HALVES else np.finfo(dtype).nmant
    return 2 << fraction_bits


def limits(dtype: str) -> tuple[float, float]:
    """The least and the greatest finite number."""
    if is_integer(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    largest = float(np.nextafter(*np.array([np.inf, 0], NUMPY[dtype])))
    return -largest, largest


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_integer(dtype: str) -> bool:
    return dtype in INTEGERS


def accumulator(dtype: str) -> str:
    """The dtype in which sums of `dtype` are kept."""
    return "float32" if dtype in HALVES else dtype


def promote(*dtypes: str) -> str:
    """The dtype of arithmetic between these. An integer never widens a float."""
    return reduce(_promote_pair, dtypes)


def _promote_pair(a: str, b: str) -> str:
    if a == b:
        return a
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if is_float(a):
        return "float64" if "float64" in (a, b) else "float32"
    return np.promote_types(a, b).name
