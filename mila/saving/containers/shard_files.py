"""The sharded variables of a backup: a folder beside it, with a file for each rank. See docs/file-format.md.

The backup itself is written last and names that folder, so a folder that no backup names counts for nothing.
"""

import math
import re
import secrets
import shutil
import zlib
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from mila import atomic, dtypes
from mila.backend.core import ceil_div, ranks
from mila.graph import meetings
from mila.graph.shards import Shard
from mila.saving.containers.hdf5 import Array, Unread

_FOLDER = re.compile(r"shards-[0-9a-f]{16}")
_BLOCK_BYTES = 1 << 22


class Listing(TypedDict):
    folder: str
    checksums: list[int]
    """The CRC-32 of each rank's file."""


class Written(NamedTuple):
    listing: Listing
    offsets: dict[Shard, int]
    """Runs have equal lengths, so each lies at the same byte of every file."""


def write(shards: Collection[Shard], parent: Path) -> Written:
    """All ranks call it. It returns when all their files are on the disk."""
    folder = ranks.world.gather("backing up its shards", f"shards-{secrets.token_hex(8)}")[0]
    offsets, checksum = {}, 0
    with atomic.replacing(_file(parent / folder, ranks.world.rank)) as stream:
        for shard in shards:
            offsets[shard], content = stream.tell(), shard.numpy().tobytes()
            stream.write(content)
            checksum = zlib.crc32(content, checksum)
    return Written(Listing(folder=folder, checksums=ranks.world.gather("backing up its shards", checksum)), offsets)


def delete_others(parent: Path, kept: Iterable[Listing]) -> None:
    names = {listing["folder"] for listing in kept}
    for folder in parent.glob("shards-*"):
        if _FOLDER.fullmatch(folder.name) and folder.name not in names:
            shutil.rmtree(folder, ignore_errors=True)


class ShardFiles:
    """Reads any range of a variable, from only the files that hold some of it."""

    def __init__(self, listing: Listing, backup: Path) -> None:
        if not _FOLDER.fullmatch(listing["folder"]):
            raise ValueError(f"It names the folder {listing['folder']!r:.60}, which is not one of a backup's shards.")
        self._folder, self._checksums = backup.parent / listing["folder"], listing["checksums"]

    def verify(self) -> None:
        """Sharded ranks divide the files among them, and all raise if one is bad."""
        world = ranks.Ranks() if meetings.mode is None else ranks.world
        own = [self._flaw_of(rank) for rank in range(world.rank, len(self._checksums), world.size)]
        if flaws := [flaw for each in world.gather("testing a backup's shards", own) for flaw in each if flaw]:
            raise ValueError(flaws[0])

    def _flaw_of(self, rank: int) -> str | None:
        path, checksum = _file(self._folder, rank), 0
        try:
            with path.open("rb") as stream:
                while block := stream.read(_BLOCK_BYTES):
                    checksum = zlib.crc32(block, checksum)
        except OSError as error:
            return f"Its part '{path}' cannot be read: {error.strerror}."
        return None if checksum == self._checksums[rank] else f"Its part '{path}' is truncated or damaged."

    def find(self, offset: int, shape: tuple[int, ...], dtype: str) -> Unread:
        length = ceil_div(math.prod(shape), len(self._checksums))
        return Unread(shape, dtypes.NUMPY[dtype], partial(self._read, offset, length, dtype))

    def _read(self, offset: int, length: int, dtype: str, wanted: range) -> Array:
        itemsize, pieces = dtypes.ITEMSIZE[dtype], []
        holders = range(wanted.start // length, ceil_div(wanted.stop, length)) if wanted else ()
        for rank in holders:
            first, stop = max(wanted.start - rank * length, 0), min(wanted.stop - rank * length, length)
            path = _file(self._folder, rank)
            if not 0 <= offset <= path.stat().st_size - stop * itemsize:
                raise ValueError(f"Its part '{path}' is too short.")
            with path.open("rb") as stream:
                stream.seek(offset + first * itemsize)
                pieces.append(stream.read((stop - first) * itemsize))
        return np.frombuffer(b"".join(pieces), dtypes.NUMPY[dtype])


def _file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.bin"
