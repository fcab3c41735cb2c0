"""What a layer learns from the layers that it is called or built within."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from mila import naming

if TYPE_CHECKING:
    from mila.layers.layer import Layer


class Frame(NamedTuple):
    layer: Layer | None = None
    path: str = ""
    """The names of the layers down to this one, for the paths of new weights."""
    training: Any = None
    building: bool = False
    caller: Layer | None = None
    """The nearest layer around this one that is being called."""

    @property
    def calling(self) -> bool:
        return self.layer is not None and not self.building


_OUTSIDE = Frame()
_current: ContextVar[Frame] = ContextVar("layer frame", default=_OUTSIDE)


def current() -> Frame:
    return _current.get()


def path_of(layer: Layer) -> str:
    outer = current()
    return outer.path if outer.layer is layer else f"{outer.path}/{layer.name}".removeprefix("/")


class inside:
    """A block within this layer's call or `build`.

    Not a generator: one that Ctrl-C abandons would put its old frame back whenever it is collected.
    """

    def __init__(self, layer: Layer, *, training: Any = None, building: bool = False) -> None:
        self.outer = outer = current()
        caller = outer.layer if outer.calling and outer.layer is not layer else outer.caller
        self.frame = Frame(layer, path_of(layer), training, building, caller)

    def __enter__(self) -> None:
        _current.set(self.frame)

    def __exit__(self, *_: object) -> None:
        _current.set(self.outer)


class name_scope:
    """Puts a name in front of the paths of the layers that are built, and the variables that are made, in the block."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or "/" in name:
            raise ValueError(f"`name_scope` needs a string without '/', but got {name!r}.")
        self.name = name

    def __enter__(self) -> Self:
        self._outer, self._prefix = current(), naming.prefix.get()
        path = f"{self._outer.path}/{self.name}".removeprefix("/")
        _current.set(self._outer._replace(path=path))
        naming.prefix.set(f"{path}/")
        return self

    def __exit__(self, *_: object) -> None:
        _current.set(self._outer)
        naming.prefix.set(self._prefix)
