"""safetensors files, read and written a piece at a time. The library holds whole files, doubling the peak."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mila import atomic, dtypes
from mila.applications.preprocessors.files import Files, damaged
from mila.extras import require

_CODES = {"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16", "int64": "I64", "int32": "I32"}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
_PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class Stored:
    """A tensor in a file. A dtype that no weight can have keeps the file's name for it."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * dtypes.ITEMSIZE[self.dtype]

    def pieces(self) -> Iterator[range]:
        """Runs of its first axis."""
        count, step = self.shape[0], max(_PIECE_BYTES // max(self._row_bytes, 1), 1)
        return (range(start, min(start + step, count)) for start in range(0, count, step))

    def read(self, rows: range | None = None) -> NDArray[Any]:
        shape = self.shape if rows is None else (len(rows), *self.shape[1:])
        skipped = 0 if rows is None else rows.start * self._row_bytes
        size = math.prod(shape) * dtypes.ITEMSIZE[self.dtype]
        data = np.fromfile(self.path, "uint8", size, offset=self.offset + skipped)
        return data.view(dtypes.NUMPY[self.dtype]).reshape(shape)

    def equals(self, other: "Stored") -> bool:
        is_comparable = self.shape == other.shape != () and {self.dtype, other.dtype} <= _CODES.keys()
        return is_comparable and all(np.array_equal(self.read(rows), other.read(rows)) for rows in self.pieces())


def index(path: Path) -> dict[str, Stored]:
    safetensors = require("safetensors", "text")
    try:
        with safetensors.safe_open(path, "numpy"):  # It checks the header against the file.
            pass
    except safetensors.SafetensorError as error:
        raise ValueError(f"'{path}' is damaged or cut short: {error}. Fetch it again.") from None
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header, start = json.loads(file.read(length)), file.tell()
    header.pop("__metadata__", None)
    found = {}
    for name, entry in header.items():
        code, (offset, _) = entry["dtype"], entry["data_offsets"]
        found[name] = Stored(path, start + offset, tuple(entry["shape"]), _DTYPES.get(code, code))
    return found


def serialized(tensors: Mapping[str, Stored]) -> bytes:
    """A small file of these tensors."""
    content: bytes = require("safetensors.numpy", "text").save({name: x.read() for name, x in tensors.items()})
    return content


def deserialized(files: Files, name: str) -> dict[str, NDArray[Any]]:
    """The tensors of a small file. The library's own reader for NumPy lacks bfloat16."""
    safetensors = require("safetensors", "text")
    try:
        return {
            key: np.frombuffer(entry["data"], dtypes.NUMPY[_DTYPES[entry["dtype"]]]).reshape(entry["shape"])
            for key, entry in safetensors.deserialize(files[name])
        }
    except (safetensors.SafetensorError, KeyError) as error:
        raise damaged(name, repr(error)) from None


class Promised(NamedTuple):
    """A tensor that is made only when its turn comes to be written."""

    shape: tuple[int, ...]
    dtype: str
    make: Callable[[], NDArray[Any]]


def write(path: Path, tensors: Mapping[str, Promised]) -> None:
    widest_first = sorted(tensors, key=lambda name: -dtypes.ITEMSIZE[tensors[name].dtype])  # So that all are aligned.
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name in widest_first:
        shape, dtype, _ = tensors[name]
        start, end = end, end + math.prod(shape) * dtypes.ITEMSIZE[dtype]
        header[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with atomic.replacing(path) as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for name in widest_first:
            stream.write(np.ascontiguousarray(tensors[name].make()).reshape(-1).view("uint8").data)
