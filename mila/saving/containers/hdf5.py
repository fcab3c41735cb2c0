"""HDF5 as plain data: arrays with checksums, and nothing that reaches outside the file."""

import io
import math
import os
import zlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mila import dtypes
from mila.graph import Variable
from mila.saving import limits

Array: TypeAlias = NDArray[Any]
Named: TypeAlias = list[tuple[str, Array]]
Group: TypeAlias = Any

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_CHUNK_BYTES = 4 * limits.MIB
_BFLOAT16 = dtypes.NUMPY["bfloat16"]
_BUILT_IN_FILTERS = (1, 2, 3, 32000)
"""gzip, shuffle, Fletcher-32 and LZF."""


def _h5py() -> Any:
    """Imported on first use, to keep `import mila` quick."""
    import h5py

    return h5py


def is_hdf5(stream: IO[bytes]) -> bool:
    """The signature is at the start, or behind a user block of 512 bytes times a power of two."""
    size, offset = stream.seek(0, os.SEEK_END), 0
    while offset < size:
        stream.seek(offset)
        if stream.read(len(SIGNATURE)) == SIGNATURE:
            return True
        offset = max(512, 2 * offset)
    return False


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def paths_in(group: Group | None) -> list[str]:
    """Of the groups and arrays below it, at any depth."""
    paths: list[str] = []
    if group is not None:
        group.visit(paths.append)
    return paths


@dataclass
class Unread:
    """An array that stays on the disk until it is wanted. `read` gives a range of its flattened elements."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[range], Array]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.read(range(math.prod(self.shape))).reshape(self.shape), dtype)


class Writer:
    """An HDF5 file that is being written."""

    def __init__(self, root: Group) -> None:
        self.root = root
        self.checksums: dict[str, int] = {}
        """CRC-32 of scalars, by path. HDF5 can give its own checksum only to arrays with an axis."""
        self.offsets: Mapping[Any, int] = {}
        """Where the shards lie that the ranks have written to files of their own."""

    def put_variable(self, group: Group, name: str, variable: Variable) -> None:
        if variable.shard in self.offsets:
            self.put(group, name, self.offsets[variable.shard])
            group[name].attrs.update(shape=np.array(variable.shape, "int64"), dtype=np.bytes_(variable.spec.dtype))
        else:
            self.put(group, name, variable.numpy())

    def put(self, group: Group, name: str, value: ArrayLike) -> None:
        array = np.asarray(value)
        if array.dtype == _BFLOAT16:
            array = array.astype("float32")
        elif array.dtype.kind == "U":
            array = np.char.encode(array, "utf-8")
        self._create(group, name, array)

    def _create(self, group: Group, name: str, array: Array) -> None:
        if array.ndim and array.size:
            group.create_dataset(name, data=array, chunks=_chunk_shape(array), fletcher32=True)
        else:
            self.checksums[group.create_dataset(name, data=array).name] = zlib.crc32(array.tobytes())


def _chunk_shape(array: Array) -> tuple[int, ...]:
    """Whole rows, shared evenly, since HDF5 pads the last chunk to full size."""
    pieces = math.ceil(array.nbytes / _CHUNK_BYTES)
    return (math.ceil(len(array) / pieces), *array.shape[1:])


@contextmanager
def writing(stream: IO[bytes]) -> Iterator[Writer]:
    """Builds the file in memory, since HDF5 cannot close one after a failed write, and can swallow the failure."""
    image = io.BytesIO()
    with new_file(image) as root:
        yield Writer(root)
    stream.write(image.getbuffer())


def new_file(image: io.BytesIO) -> Group:
    """The structures of HDF5 1.10 have checksums of their own."""
    return _h5py().File(image, "w", libver=("v110", "v110"))


class _Joined(Mapping[str, Any]):
    """The groups at one path in several files, read as one group."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._groups = groups
        self.attrs = ChainMap(*(group.attrs for group in groups))

    def __getitem__(self, name: str) -> Any:
        if not (entries := [group[name] for group in self._groups if name in group]):
            raise KeyError(name)
        if len(entries) > 1 and any(isinstance(entry, _h5py().Dataset) for entry in entries):
            raise ValueError(f"'{entries[0].name}' is in several of its shards, so they are from different saves.")
        return entries[0] if len(entries) == 1 else _Joined(entries)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({name for group in self._groups for name in group}))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def visit(self, function: Callable[[str], None]) -> None:
        for group in self._groups:
            group.visit(function)


class Reader:
    """An HDF5 file in which every link and every array's size has been checked."""

    def __init__(self, root: Group, size: int) -> None:
        self.root = root
        self.checksums: dict[str, int] = {}
        self._size, self._bytes_read = size, 0
        self.array_bytes = self.code_bytes = 0
        """Those of all its arrays, and of its int8 arrays."""
        self.find_sharded: Callable[[int, tuple[int, ...], str], Any] | None = None
        """In a sharded backup, gives an `Unread` for a variable's offset, shape and dtype."""

    @classmethod
    def checking(cls, root: Group, size: int) -> Self:
        reader, links = cls(root, size), dict[bytes, int]()
        # In any other order, HDF5 sorts each group's links first, and crashes if they turn out to be damaged.
        root.id.links.visit(lambda name, info: links.update({name: info.type}), info=True, order=_h5py().h5.ITER_NATIVE)
        reader.array_bytes = sum(reader._inspect(text(name), kind) for name, kind in links.items())
        limits.check_expansion(reader.array_bytes, size)
        return reader

    @classmethod
    def joining(cls, parts: Sequence[Self]) -> Self:
        reader = cls(_Joined([part.root for part in parts]), sum(part._size for part in parts))
        limits.check_expansion(sum(part.array_bytes for part in parts), reader._size)
        return reader

    def _inspect(self, name: str, kind: int) -> int:
        """The bytes that reading this entry would take."""
        if kind != _h5py().h5l.TYPE_HARD:
            raise ValueError(f"'{name}' is a link. A model file must hold its own data.")
        entry = self.root[name]
        if not isinstance(entry, _h5py().Dataset):
            return 0
        if entry.is_virtual or entry.external:
            raise ValueError(f"'{name}' takes its values from another file. A model file must hold its own data.")
        properties = entry.id.get_create_plist()
        if any(properties.get_filter(i)[0] not in _BUILT_IN_FILTERS for i in range(properties.get_nfilters())):
            raise ValueError(f"'{name}' needs an HDF5 plug-in. Rewrite the file with `h5repack -f NONE`.")
        elements, element_type = math.prod(entry.shape or ()), entry.id.get_type()
        if element_type == _h5py().h5t.NATIVE_INT8:
            self.code_bytes += elements
        return int(max(elements, math.prod(entry.chunks or ())) * element_type.get_size())

    def array(self, dataset: Any) -> Array:
        self._bytes_read += dataset.nbytes  # A list of names can repeat one array any number of times.
        limits.check_expansion(self._bytes_read, self._size)
        try:
            array = np.asarray(dataset[()])
        except OSError as error:
            raise ValueError(f"The array '{dataset.name}' is damaged: {error}") from None
        if dataset.name in self.checksums and zlib.crc32(array.tobytes()) != self.checksums[dataset.name]:
            raise ValueError(f"The value '{dataset.name}' is damaged: it does not match its checksum.")
        if self.find_sharded is not None and "shape" in dataset.attrs:
            array = self.find_sharded(int(array), tuple(map(int, dataset.attrs["shape"])), text(dataset.attrs["dtype"]))
        return array.view(_BFLOAT16) if array.dtype == np.dtype("V2") else array  # As Keras stores it.

    def arrays(self, group: Group, lazily: bool = False) -> dict[str, Array]:
        read = self._unread if lazily else self.array
        return {name: read(entry) for name, entry in group.items() if isinstance(entry, _h5py().Dataset)}

    def _unread(self, dataset: Any) -> Any:
        if not dataset.shape:
            return self.array(dataset)
        return Unread(dataset.shape, dataset.dtype, partial(self._part_of, dataset.name))

    def _part_of(self, name: str, part: range) -> Array:
        """It is opened anew, since HDF5 keeps chunks in memory for as long as a dataset is open."""
        return self.array(self.root[name]).ravel()[part.start : part.stop]


@contextmanager
def reading(stream: IO[bytes]) -> Iterator[Reader]:
    size = stream.seek(0, os.SEEK_END)
    try:
        root = _h5py().File(stream, "r")
    except OSError as error:
        raise ValueError(f"It is truncated or damaged: {error}") from None
    with root:
        yield Reader.checking(root, size)
