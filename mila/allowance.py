"""What a config may cost while a model is made from it, so that a small file cannot take gigabytes or minutes.

Whatever takes memory or time in proportion to a size is charged first. Outside of such a load, that costs nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_STEPS_OF_AN_ARRAY = 25


@dataclass
class _Left:
    nbytes: float
    steps: int


_left: ContextVar[_Left | None] = ContextVar("what the config being read may still cost", default=None)


@contextmanager
def limited(nbytes: float, steps: int) -> Iterator[None]:
    token = _left.set(_Left(nbytes, steps))
    try:
        yield
    finally:
        _left.reset(token)


def reserve(nbytes: int, what: str) -> None:
    """Precedes the allocation of a variable or a table."""
    if left := _left.get():
        left.nbytes -= nbytes
        if left.nbytes < 0:
            raise ValueError(f"The config asks for {nbytes:,} bytes for {what}, far more than the file holds.")
        spend(_STEPS_OF_AN_ARRAY, what)


def spend(steps: int, what: str) -> None:
    """A step is the work of tracing one tensor."""
    if left := _left.get():
        left.steps -= steps
        if left.steps < 0:
            raise ValueError(
                f"The config asks for more steps than the limit for a file of its size, the last for {what}. If the "
                "model is that large, build it in code and call `load_weights`."
            )
