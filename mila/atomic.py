"""Changes that happen whole or not at all, through a kill, a full disk or Ctrl-C."""

import errno
import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from mila.interrupts import uninterrupted

_SECONDS_OF_PATIENCE = 5.0


def require_writable(path: Path) -> None:
    """Makes the folder. Renaming would replace a write-protected file too, so this asks for leave to write it."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    for place in (target, target.parent):
        if place.exists() and not os.access(place, os.W_OK):
            raise PermissionError(
                errno.EACCES, f"Cannot save '{path}', since '{place}' is write-protected. Choose another name."
            )


def _copy_access(source: Path, copy: Path) -> None:
    """Owner, group, mode and access lists. Where the group cannot be kept, the new one may do only what all may."""
    status = source.stat()
    if hasattr(os, "chown"):
        with suppress(PermissionError):  # Any member may give a file to its group, but only root to another owner.
            os.chown(copy, -1, status.st_gid)
        with suppress(PermissionError):
            os.chown(copy, status.st_uid, status.st_gid)
    shutil.copystat(source, copy)
    if copy.stat().st_gid != status.st_gid:
        others_as_group = (status.st_mode & stat.S_IRWXO) << 3
        copy.chmod(status.st_mode & (stat.S_IRWXU | others_as_group | stat.S_IRWXO))


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once the block has ended well and its bytes are on the disk."""
    target = path.resolve()
    require_writable(path)
    draft = _draft_of(target)
    try:
        with uninterrupted():
            mode = 0o600 if target.exists() else 0o666
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
                with suppress(OSError):
                    _copy_access(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            rename(draft, target)
            _flush_folder(target.parent)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"Cannot save '{path}', which is left as it was: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)


def duplicate(source: Path, path: Path) -> None:
    """Makes `path` hold what `source` does. Where the disk has hard links, no bytes are written."""
    target = path.resolve()
    link = _draft_of(target)
    try:
        os.link(source, link)
    except OSError:
        with source.open("rb") as original, replacing(path) as copy:
            shutil.copyfileobj(original, copy)
    else:
        with suppress(OSError):
            _copy_access(target, link)
            os.utime(link)
        rename(link, target)
        _flush_folder(target.parent)


def rename(source: Path, target: Path) -> None:
    """Windows refuses while any program has either file open, as a virus scanner does for a moment, so this waits."""
    deadline = time.monotonic() + _SECONDS_OF_PATIENCE
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if sys.platform != "win32":
                raise
            if time.monotonic() >= deadline:
                reason = f"{error.strerror}. If a program has '{target.name}' open, close it there"
                raise PermissionError(error.errno, reason) from error
            time.sleep(0.05)


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.partial")


def _flush_folder(folder: Path) -> None:
    """Makes the new name last through a power cut. Windows and some network drives have no way to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
