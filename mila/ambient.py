"""Values that hold for all code inside a block, in this thread alone."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        with suppress(ValueError):  # A block that Ctrl-C abandoned ends when it is collected, after its context has.
            variable.reset(token)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For compilers. They make many objects that stay in use, and looking through those takes much of their time."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
