"""The disk cache of compiled kernels. Without a writable folder, kernels are compiled in each process."""

import contextlib
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

_PATIENCE = 3.0
_seconds_compiling = 0.0


def folder() -> Path:
    """`MILA_CACHE_DIR`, or `mila` in the user's cache folder."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("MILA_CACHE_DIR") or Path(caches, "mila"))


def cached(name: str, key: object, compile_: Callable[[], bytes]) -> bytes:
    """What `compile_` gives. `repr(key)` must cover all that it depends on. A damaged entry is made again."""
    path = folder() / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:32] == hashlib.sha256(entry[32:]).digest():
            return entry[32:]
    code = _timed(compile_)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
    return code


def _timed(compile_: Callable[[], bytes]) -> bytes:
    global _seconds_compiling
    start, before = time.monotonic(), _seconds_compiling
    code = compile_()
    _seconds_compiling += time.monotonic() - start
    if before < _PATIENCE <= _seconds_compiling:
        print(f"mila is compiling kernels for this machine. Later runs load them from {folder()}.", file=sys.stderr)
    return code
