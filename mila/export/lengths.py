"""Lets `len(x)` give a stand-in size, as `x.shape[0]` does.

Python makes a plain number of whatever `__len__` returns, so `if len(x) > 1` would leave no formula to show the branch.
A module that asks for the length of a tensor therefore has a `len` of ours among its globals while a model is exported.
"""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from typing import Any, TypeVar

from mila.graph import Tensor
from mila.graph.scope import scoped
from mila.introspection.authorship import is_plumbing

T = TypeVar("T")
R = TypeVar("R")


def _length(x: Sized, /) -> int:
    return x.shape[0] if isinstance(x, Tensor) and x.shape else len(x)


@contextmanager
def followed(trace: Callable[[T], R]) -> Iterator[Callable[[T], R]]:
    """Gives a `trace` that starts again whenever it has met another such module."""
    modules: list[dict[str, Any]] = []

    def give_len(names: dict[str, Any]) -> None:
        if "len" not in names and not is_plumbing(names.get("__name__")):
            modules.append(names)
            names["len"] = _length

    def trace_following(argument: T) -> R:
        known = len(modules)
        with scoped(on_length=give_len):
            result = trace(argument)
        return result if len(modules) == known else trace_following(argument)

    try:
        yield trace_following
    finally:
        for names in modules:
            names.pop("len", None)
