"""The disk cache of compiled kernels. Without a writable folder, kernels are compiled in each process."""

import contextlib
import hashlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import platformdirs

from mila import atomic

_PATIENCE = 3.0
_seconds_compiling = 0.0


def folder() -> Path:
    """`MILA_CACHE_DIR`, or `mila` in the user's cache folder."""
    return Path(os.environ.get("MILA_CACHE_DIR") or platformdirs.user_cache_dir("mila", appauthor=False))


def cached(name: str, key: object, compile_: Callable[[], bytes]) -> bytes:
    """What `compile_` gives. `repr(key)` must cover all that it depends on.

    Entries are machine code, so one that is damaged, or that another user could have written, is made again.
    """
    digest = hashlib.sha256(repr(key).encode())
    path = _private(folder()) / f"{name}-{digest.hexdigest()[:32]}"

    def seal(code: bytes) -> bytes:
        return hashlib.sha256(digest.digest() + code).digest()

    with contextlib.suppress(OSError), path.open("rb") as stored:
        entry = stored.read() if _is_trusted(os.fstat(stored.fileno())) else b""
        if entry[:32] == seal(entry[32:]):
            return entry[32:]
    code = _timed(compile_)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        path.unlink(missing_ok=True)  # Or the new entry would take the access of one that is not trusted.
        with atomic.replacing(path) as file:
            os.chmod(file.name, 0o644)
            file.write(seal(code) + code)
    return code


def compile_quietly() -> None:
    """For a process whose parent has told the user why this takes time."""
    global _seconds_compiling
    _seconds_compiling = _PATIENCE


def _private(caches: Path) -> Path:
    """In a folder that others may write, each user has one of their own."""
    with contextlib.suppress(OSError):
        if not _is_trusted(caches.stat()):
            return caches / f"user-{os.geteuid()}"
    return caches


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only this user and root may write it. On Windows, the mode does not tell, and a profile is private."""
    return sys.platform == "win32" or (status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022)


def _timed(compile_: Callable[[], bytes]) -> bytes:
    global _seconds_compiling
    start = time.monotonic()
    code = compile_()
    seconds = time.monotonic() - start
    _seconds_compiling += seconds
    if _seconds_compiling - seconds < _PATIENCE <= _seconds_compiling:
        print(f"mila is compiling kernels for this machine. Later runs load them from {folder()}.", file=sys.stderr)
    return code
