"""Functions other than ops that a stored `lambda` may call."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

from mila.ambient import setting

P = ParamSpec("P")
R = TypeVar("R")
Recorder: TypeAlias = Callable[[str, tuple[Any, ...], dict[str, Any]], Any]

RECORDABLE: dict[str, Callable[..., Any]] = {}
"""By the names that files have for them, such as `random.normal`."""

_recorder: ContextVar[Recorder | None] = ContextVar("takes the calls of a function being stored", default=None)


def recordable(function: Callable[P, R]) -> Callable[P, R]:
    """While a `lambda` is being stored, a call of this function becomes one of its steps."""
    name = f"{function.__module__.split('.')[1]}.{function.__qualname__}"
    RECORDABLE[name] = function

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        recorder = _recorder.get()
        result: R = function(*args, **kwargs) if recorder is None else recorder(name, args, kwargs)
        return result

    return call


def recorded_by(recorder: Recorder | None) -> AbstractContextManager[None]:
    return setting(_recorder, recorder)
