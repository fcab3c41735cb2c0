"""Whether variables are sharded, and how the ranks then meet to read one on the host."""

import itertools
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, Protocol

from numpy.typing import NDArray

from mila.ambient import setting
from mila.backend.core import ranks
from mila.graph.scope import scope

Arguments = ParamSpec("Arguments")


class Gatherable(Protocol):
    def gathered(self) -> NDArray[Any]:
        """Its whole value. All ranks must call it."""


mode: str | None = None
"""The `shard` of the distribution, if a launcher has started this process."""
_numbers = itertools.count()
_enrolled: weakref.WeakValueDictionary[int, Gatherable] = weakref.WeakValueDictionary()
_attended: ContextVar[str] = ContextVar("what rank 0 is doing while the others attend", default="")
_DONE = -1


def enrol(value: Gatherable) -> int:
    """A number that stands for it on all ranks, since they shard the same variables in the same order."""
    _enrolled[number := next(_numbers)] = value
    return number


def can_meet() -> bool:
    """Whether the other ranks run this code too."""
    return mode is not None and not _attended.get() and scope.draws is None


def meet(doing: str) -> None:
    """Precedes work on sharded variables, which all ranks must do together."""
    if mode is None:
        raise RuntimeError(
            f"This process is {doing}, but the distribution that sharded the variables is no longer set. Set it again, "
            "or save the model while it is set and load that file."
        )
    if scope.draws is not None:
        raise RuntimeError(
            f"A dataset's function is {doing}, which all ranks must do in step. Move that work into the model, or "
            "build the layers that it uses before `set_distribution`."
        )
    ranks.world.least(doing)


def gather(number: int, doing: str) -> NDArray[Any]:
    """An enrolled value."""
    if attended := _attended.get():
        ranks.world.least(attended, number)
    else:
        meet(doing)
    return _enrolled[number].gathered()


def on_first(doing: str) -> Callable[[Callable[Arguments, None]], Callable[Arguments, None]]:
    """`ranks.on_first`, for a function that reads variables. If those are sharded, the other ranks must call it too,
    and hand over their runs of each one that rank 0 asks for.
    """

    def decorate(write: Callable[Arguments, None]) -> Callable[Arguments, None]:
        @wraps(write)
        def attended(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
            if mode is None:
                return ranks.on_first(write)(*args, **kwargs)
            ranks.world.least(doing)
            if ranks.world.rank:
                return _attend(doing)
            try:
                with setting(_attended, doing):
                    return write(*args, **kwargs)
            finally:
                ranks.world.least(doing, _DONE)

        return attended

    return decorate


def _attend(doing: str) -> None:
    while (number := ranks.world.least(doing, sys.maxsize)) != _DONE:
        _enrolled[number].gathered()
