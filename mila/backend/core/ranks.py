"""The processes that train one model together. A process on its own is the only rank, and waits for no one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from numpy.typing import NDArray

from mila.printing import show

T = TypeVar("T")
Arguments = ParamSpec("Arguments")


class Ranks:
    """A method that takes `what` is a meeting: all ranks must call it, with the same words for what they are doing.

    Ranks that have parted ways then get an error that says where each one is, rather than waiting for ever.
    """

    rank, size = 0, 1
    is_launched = False
    """Whether a launcher started this process. Only then do steps hold collectives."""

    def least(self, what: str, value: int = 0) -> int:
        """The smallest of the ranks' values."""
        return value

    def any(self, what: str, flag: bool) -> bool:
        return not self.least(what, not flag)

    def gather(self, what: str, value: T) -> list[T]:
        """Each rank's value."""
        return [value]

    def broadcast(self, array: NDArray[Any]) -> None:
        """Overwrites a contiguous array with rank 0's. It must follow a meeting."""

    def sum(self, array: NDArray[Any]) -> None:
        """Overwrites a contiguous array with the sum of all ranks'. It must follow a meeting."""

    def sum_own_row(self, rows: NDArray[Any]) -> None:
        """Of a matrix with a row for each rank, overwrites this rank's with its sum. It must follow a meeting."""

    def gather_rows(self, rows: NDArray[Any]) -> None:
        """Overwrites each row of such a matrix with that of the rank whose it is. It must follow a meeting."""

    def await_first(self) -> None:
        """Waits until rank 0 has called this. Rank 0 never waits, so it may call this alone."""

    @contextmanager
    def together(self) -> Iterator[None]:
        """An exception in the block ends all ranks, since the others would wait for this one."""
        yield


world = Ranks()
on_same_cores = 1
"""How many ranks of this machine, this one included, may run on this one's cores."""


def on_first(write: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Makes a function run on rank 0 only. The other ranks wait for it to end."""

    @wraps(write)
    def once(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if world.rank == 0:
            write(*args, **kwargs)
        world.await_first()

    return once


def say(text: str) -> None:
    """Shows a line, on rank 0 only."""
    if world.rank == 0:
        show(text)
