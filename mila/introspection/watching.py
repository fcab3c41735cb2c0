"""Objects whose attributes a trace can depend on: it learns which ones it read, and later whether any was assigned."""

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Listener: TypeAlias = Callable[[Any, str, FrameType], None]
"""Is told the object, the attribute's name, and the frame that uses it."""

_listeners: ContextVar[tuple[tuple[Listener, Listener], ...]] = ContextVar("for reads and writes", default=())
_listening: set[object] = set()
_switching = threading.RLock()
_names: set[str] = set()
assignments = 0
"""Rises whenever an attribute is assigned whose name some trace has read. Until then, all of them hold their values."""


class Watched:
    """Reading its attributes costs nothing extra, except while some thread is tracing."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        note_assignment(name)
        for _, on_write in _listeners.get():
            on_write(self, name, _user_of("__setattr__"))

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        note_assignment(name)


def note_assignment(name: str) -> None:
    global assignments
    if name in _names:
        assignments += 1


def watch(name: str) -> None:
    """From now on, assignments to attributes of this name count."""
    _names.add(name)


def listening(on_read: Listener, on_write: Listener, function: Callable[[], T]) -> T:
    """Calls the function, and reports its reads before they happen, and its writes after."""
    call, token = object(), _listeners.set((*_listeners.get(), (on_read, on_write)))
    try:
        with _switching:
            _listening.add(call)
            Watched.__getattribute__ = _reporting  # type: ignore[method-assign, assignment]
        return function()
    finally:
        _listeners.reset(token)
        with _switching:
            _listening.discard(call)
            if not _listening and "__getattribute__" in vars(Watched):
                del Watched.__getattribute__


def _reporting(self: Watched, name: str) -> Any:
    if name[:2] != "__":
        for on_read, _ in _listeners.get():
            on_read(self, name, sys._getframe(1))
    return object.__getattribute__(self, name)


def _user_of(method: str) -> FrameType:
    """The frame that called this method, and its overrides."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_name == method:
        frame = frame.f_back
    return frame
