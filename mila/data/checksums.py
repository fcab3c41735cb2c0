"""Cheap checksums of data, by which ranks and resumed runs notice that it is not the same."""

import os
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mila.data.packing import present

_SAMPLED = 1 << 14
FEW_ROWS = 64


def of_array(array: NDArray[Any], sampled: int = _SAMPLED) -> int:
    """Of about so many elements, if it has more than twice that."""
    stride = (array.size // sampled) | 1  # An odd one visits every column of the usual widths.
    sample = array.flat[::stride]
    return zlib.crc32(ascii(sample.tolist()).encode() if sample.dtype == object else sample.tobytes())


def checksum(nested: Any, sampled: int = _SAMPLED) -> int:
    """Of arrays and plain values, for other ranks to compare."""
    return zlib.crc32(repr([of_array(_portable(np.asarray(x)), sampled) for x in present(nested)]).encode())


def _portable(array: NDArray[Any]) -> NDArray[Any]:
    """Strings may be paths, and each machine may keep the files in another folder."""
    if array.dtype.kind not in "OSU":
        return array
    return np.array([os.path.basename(text) for text in array.flat if isinstance(text, str | bytes)], object)


def sampled_rows(count: int, most: int = FEW_ROWS) -> NDArray[Any]:
    """Rows from the first to the last, of data that may be large or on disk."""
    return np.linspace(0, count - 1, min(count, most)).astype("int64")
