"""Host values as NumPy arrays of the dtypes that mila computes in."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila import config, dtypes


def default_dtype(found: np.dtype[Any]) -> str:
    """As in Keras, NumPy's 64-bit defaults mean `floatx` and int32 unless a dtype is asked for."""
    if found.name == "float64":
        return config.floatx()
    return "int32" if found.name in ("int64", "uint64") else dtypes.standardize(found)


def numbers(value: Any) -> NDArray[Any]:
    """`value` as an array, in the dtype that NumPy finds for it."""
    array = np.asarray(value)
    if value is None:
        raise ValueError("Expected a tensor or numbers, but got None. Check for a missing `return` or gradient.")
    if array.dtype.kind == "O" and all(isinstance(item, Real) for item in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind in "OSUMm":
        raise ValueError(f"Expected numbers, but got {repr(value)[:80]}. Encode text and categories as numbers first.")
    return array


def host_array(value: Any, dtype: dtypes.DTypeLike = None) -> NDArray[Any]:
    """`value` as an array of `dtype` or of its default dtype, copied only if it must be. Nothing wraps around."""
    array = numbers(value)
    wanted = dtypes.NUMPY[default_dtype(array.dtype) if dtype is None else dtypes.standardize(dtype)]
    if array.dtype.kind in "iuf" and wanted.kind in "iu" and array.size and not np.can_cast(array.dtype, wanted):
        for extreme in (array.min().item(), array.max().item()):
            if not np.iinfo(wanted).min - 1 < extreme < np.iinfo(wanted).max + 1:
                wider = "int64" if abs(extreme) < 2**63 else "float64"
                raise ValueError(f"The value {extreme} is out of range for {wanted.name}. Ask for dtype='{wider}'.")
    return array.astype(wanted, copy=False)
