"""Where a saved file goes to and comes from: a path, or a binary file object."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

from mila import atomic
from mila.graph import meetings
from mila.interrupts import uninterrupted
from mila.saving import limits

PathLike: TypeAlias = str | os.PathLike[str]
Place: TypeAlias = PathLike | IO[bytes]


def local(place: Place) -> Path | IO[bytes]:
    if isinstance(place, str | os.PathLike):
        return local_path(place)
    if isinstance(place, io.TextIOBase) or not (hasattr(place, "read") or hasattr(place, "write")):
        raise TypeError(f"`filepath` must be a path or a file that is open in binary mode, but is {place!r:.80}.")
    return place


def local_path(filepath: PathLike) -> Path:
    if re.match(r"\w{2,}://", os.fspath(filepath)):
        raise ValueError(f"'{filepath}' is remote. Use a local path, or a file object from a library that opens it.")
    return Path(os.path.expanduser(filepath))


def name_of(place: Path | IO[bytes]) -> str:
    name = place if isinstance(place, Path) else getattr(place, "name", None)
    return str(name) if isinstance(name, str | os.PathLike) else f"<{type(place).__name__}>"


def destination(filepath: PathLike, suffixes: tuple[str, ...], overwrite: bool) -> Path:
    path = local_path(filepath)
    if not path.name.lower().endswith(suffixes):
        raise ValueError(f"Cannot save to '{path}': the name must end in {' or '.join(suffixes)}.")
    if not overwrite and path.exists():
        raise FileExistsError(f"'{path}' exists. Choose another name, or pass `overwrite=True`.")
    return path


def run_save(doing: str, place: Place, write: Callable[[], None]) -> None:
    """Rank 0 writes a file, which all ranks share. A buffer in memory is each rank's own."""
    if not isinstance(place, io.BytesIO):
        return meetings.on_first(doing)(write)()
    if meetings.mode is not None:
        raise ValueError("A model whose variables are sharded cannot be saved to a `BytesIO`. Save it to a path.")
    return write()


@contextmanager
def replacing(filepath: Place, suffixes: tuple[str, ...], overwrite: bool) -> Iterator[IO[bytes]]:
    """A file object gets its first byte only once the block has ended well."""
    place = local(filepath)
    if isinstance(place, Path):
        with atomic.replacing(destination(place, suffixes, overwrite)) as stream:
            yield stream
        return
    if _is_seekable(place) and place.tell():
        raise ValueError(
            f"Cannot save to '{name_of(place)}' from byte {place.tell()} on, since a model takes a whole file. "
            "Pass a new file object, or call its `seek(0)` to replace what it holds."
        )
    with uninterrupted(), scratch() as draft:
        yield draft
        draft.seek(0)
        shutil.copyfileobj(draft, place, limits.MIB)
        if _is_seekable(place):
            with suppress(io.UnsupportedOperation):
                place.truncate()
        place.flush()


@contextmanager
def reading(place: Path | IO[bytes]) -> Iterator[IO[bytes]]:
    """A stream that can seek, at its start. A file object stays open."""
    if isinstance(place, Path):
        with place.open("rb") as stream:
            yield stream
    elif _is_seekable(place):
        place.seek(0)
        yield place
    else:
        with scratch() as copy:
            shutil.copyfileobj(place, copy, limits.MIB)
            copy.seek(0)
            yield copy


def _is_seekable(stream: IO[bytes]) -> bool:
    return hasattr(stream, "seekable") and stream.seekable()


def scratch() -> IO[bytes]:
    """A nameless file that stays in memory while it is small."""
    return tempfile.SpooledTemporaryFile(256 * limits.MIB)
