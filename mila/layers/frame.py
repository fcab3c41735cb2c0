"""What a layer learns from the layers that it is called or built within."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Frame(NamedTuple):
    layer: Any = None
    path: str = ""
    """The names of the layers down to this one, for the paths of new weights."""
    training: Any = None
    building: bool = False
    caller: Any = None
    """The nearest layer around this one that is being called."""

    @property
    def calling(self) -> bool:
        return self.layer is not None and not self.building


_OUTSIDE = Frame()
_current: ContextVar[Frame] = ContextVar("layer frame", default=_OUTSIDE)


def current() -> Frame:
    return _current.get()


def path_of(layer: Any) -> str:
    outer = current()
    return outer.path if outer.layer is layer else f"{outer.path}/{layer.name}".removeprefix("/")


@contextmanager
def inside(layer: Any, *, training: Any = None, building: bool = False) -> Iterator[None]:
    outer = current()
    caller = outer.layer if outer.calling and outer.layer is not layer else outer.caller
    token = _current.set(Frame(layer, path_of(layer), training, building, caller))
    try:
        yield
    finally:
        _current.reset(token)
