"""Changes that happen whole or not at all, through a kill, a full disk or Ctrl-C."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends. Inside h5py it would often be lost."""
    handler, received = signal.getsignal(signal.SIGINT), list[int]()
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(signal.SIGINT, None)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once the block has ended well and its bytes are on the disk."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.partial")
    try:
        with uninterrupted():
            with draft.open("xb") as stream:
                with suppress(OSError):
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
            _flush_folder(target.parent)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"Cannot save '{path}', which is left as it was: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)


def _flush_folder(folder: Path) -> None:
    """Makes the new name last through a power cut. Windows and some network drives have no way to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
