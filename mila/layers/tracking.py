"""Finds the layers, variables, seed generators and metrics that a layer holds in its attributes."""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from argparse import Namespace
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, TypeVar, cast

from mila.ambient import setting
from mila.graph import Variable
from mila.introspection.watching import Watched
from mila.metrics import Metric
from mila.random import SeedGenerator
from mila.registry import is_own

if TYPE_CHECKING:
    from mila.layers.layer import Layer

T = TypeVar("T")
_births = itertools.count()


class Tracked:
    """The base of `Layer`, for this module to know layers by."""


_MEMBERS = (Tracked, Variable, SeedGenerator, Metric)
_PLAIN = (str, int, float)
_MOST_SEARCHED = 256
"""A container that starts with more numbers or strings than this, such as a vocabulary, holds only data."""
_as_assigned = ContextVar("as_assigned", default=False)


def as_assigned() -> AbstractContextManager[None]:
    """Hides the members that take a search to find. Files of Keras and of format version 1 leave them out."""
    return setting(_as_assigned, True)


def members_of(value: Any) -> Iterator[Any]:
    return _members(value, whole=False, enclosing=())


def _members(value: Any, whole: bool, enclosing: tuple[int, ...]) -> Iterator[Any]:
    """With `whole`, a container that cannot report its changes comes as a `_Searched` instead of its members."""
    if isinstance(value, _MEMBERS):
        yield value
    elif (items := _items(value)) is not None and id(value) not in enclosing:
        if whole and not isinstance(value, _List | _Dict | tuple) and type(value) not in _WATCHING:
            yield _Searched(value)
            return
        for item in items:
            if not isinstance(item, _PLAIN):
                yield from _members(item, whole, (*enclosing, id(value)))


def _items(value: Any) -> Iterable[Any] | None:
    if isinstance(value, dict | list | tuple | deque | set | frozenset):
        items = value.values() if isinstance(value, dict) else value
        if len(items) > _MOST_SEARCHED and all(isinstance(x, _PLAIN) for x in itertools.islice(items, _MOST_SEARCHED)):
            return ()
        if not isinstance(value, set | frozenset):
            return items
        return sorted(items, key=lambda item: Tracker.of(item).birth if isinstance(item, Tracked) else 0)
    is_users_record = dataclasses.is_dataclass(value) and not is_own(type(value))
    if isinstance(value, SimpleNamespace | Namespace) or (is_users_record and not isinstance(value, type)):
        return getattr(value, "__dict__", {}).values()
    return None


class _Searched:
    """A set, deque, namespace or other container that stays the user's own, and is searched when members are needed."""

    def __init__(self, container: Any) -> None:
        self.container = container
        self.assigned = list(members_of(container)) if isinstance(container, set | dict) else []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Searched) and other.container is self.container

    def __hash__(self) -> int:
        return 0  # A layer has few, and an id would not survive pickling.


class Tracker(Watched):
    """A layer's members, in the order in which they came, which is the order of its weights."""

    def __init__(self) -> None:
        self.birth = next(_births)
        """Orders the layers in a set alike in every process."""
        self._holds: dict[Any, int] = {}
        self._found: tuple[Any, ...] | None = ()
        """What `_holds` holds, until that changes. Traces depend on it."""
        self._aliases: list[_Alias] = []
        self._late: set[Any] = set()
        """The members that came through an alias."""
        self._trainable_at_first: set[Variable] = set()

    @staticmethod
    def of(layer: Tracked) -> Tracker:
        """It is kept as a `Part` is, but the layer's lists and dicts refer to it too, so copies cannot replace it."""
        attributes = vars(layer)
        tracker: Tracker = attributes.get("mila.Tracker") or attributes.setdefault("mila.Tracker", Tracker())
        return tracker

    @property
    def holds(self) -> dict[Any, int]:
        """How many attributes and container slots hold each member."""
        return self._holds

    @holds.setter
    def holds(self, holds: dict[Any, int]) -> None:
        self._holds, self._found = holds, None

    def of_type(self, kind: type[T]) -> list[T]:
        for alias in list(self._aliases):
            if alias.copy() is None:
                self._aliases.remove(alias)
            alias.catch_up()
        if self._found is None:
            self._found = tuple(self._holds)
        found: dict[T, None] = {}
        for held in self._found:
            members = self._search(held) if isinstance(held, _Searched) else (held,)
            for member in members:
                if isinstance(member, kind):
                    found[member] = None
        return [member for member in found if member not in self._late] if _as_assigned.get() else list(found)

    def came_trainable(self, variable: Variable) -> bool:
        return variable in self._trainable_at_first

    def note_late(self, members: set[Any]) -> None:
        self._late |= members - self._holds.keys()

    def _search(self, searched: _Searched) -> list[Any]:
        members = list(members_of(searched.container))
        self._trainable_at_first.update(x for x in members if isinstance(x, Variable) and x.trainable)
        return searched.assigned if _as_assigned.get() else members

    def hold(self, value: Any) -> None:
        for member in _members(value, whole=True, enclosing=()):
            if isinstance(member, Variable) and member.trainable and member not in self._holds:
                self._trainable_at_first.add(member)
            self._holds[member] = self._holds.get(member, 0) + 1
            self._found = None

    def release(self, value: Any) -> None:
        for member in _members(value, whole=True, enclosing=()):
            if self._holds.get(member, 0) > 1:
                self._holds[member] -= 1
            else:
                self._holds.pop(member, None)
            self._found = None

    def forget(self, variable: Variable) -> None:
        """However often it is held."""
        self.holds = {member: count for member, count in self._holds.items() if member is not variable}
        self._trainable_at_first.discard(variable)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_aliases": []}

    def admit(self, value: Any, replaced: Any = None) -> Any:
        """What to store for `value`, in a place that held `replaced`."""
        value = self._watched(value)
        self.hold(value)
        self.release(replaced)
        return value

    def _watched(self, value: Any) -> Any:
        """`value`, with its lists and dicts replaced by copies that report their changes here."""
        cls = _WATCHING.get(type(value))
        if cls is None or getattr(value, "tracker", None) is self:
            return tuple(map(self._watched, value)) if type(value) is tuple else value
        if cls is _List:
            copy = _restored(cls, map(self._watched, value), self)
        else:
            copy = _restored(cls, {key: self._watched(item) for key, item in value.items()}, self)
        may_get_layers = not value or next(members_of(value), None) is not None
        if may_get_layers:
            self._aliases.append(_Alias(value, copy))
        return copy


def layers_in(layer: Layer) -> list[Layer]:
    """Those directly within it."""
    return cast("list[Layer]", Tracker.of(layer).of_type(Tracked))


def layers_from(layer: Layer) -> list[Layer]:
    """The layer and all within it, each once, and before those that it holds."""
    found: dict[Layer, None] = {}
    pending = [layer]
    while pending:
        if (layer := pending.pop()) not in found:
            found[layer] = None
            pending += reversed(layers_in(layer))
    return list(found)


class _Alias:
    """The list or dict that a layer was given, which its maker may go on filling with layers."""

    def __init__(self, original: Any, copy: Any) -> None:
        self.original, self.copy, self._length = original, weakref.ref(copy), len(original)

    def catch_up(self) -> None:
        if len(self.original) > self._length and (copy := self.copy()) is not None:
            start, self._length = self._length, len(self.original)
            is_list = isinstance(copy, list)
            added = self.original[start:] if is_list else dict(list(self.original.items())[start:])
            if new := set(members_of(added)) - set(members_of(copy)):
                copy.tracker.note_late(new)
                fill = copy.extend if is_list else copy.update
                fill(added)


def _recounting(method: Any) -> Any:
    """For the rarer ways to change a container: compares all its members before and after."""

    def change(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = list(_items(self) or ())
        result = method(self, *args, **kwargs)
        self.tracker.hold(self)
        self.tracker.release(before)
        return result

    return change


def _restored(cls: Any, items: Any, tracker: Tracker) -> Any:
    container = cls(items)
    container.tracker = tracker
    return container


class _List(list[Any]):
    tracker: Tracker

    def append(self, item: Any) -> None:
        super().append(self.tracker.admit(item))

    def insert(self, index: SupportsIndex, item: Any) -> None:
        super().insert(index, self.tracker.admit(item))

    def extend(self, items: Iterable[Any]) -> None:
        super().extend(self.tracker.admit(list(items)))

    def __iadd__(self, items: Iterable[Any]) -> Self:  # type: ignore[misc]
        self.extend(items)
        return self

    def __setitem__(self, index: Any, item: Any) -> None:
        super().__setitem__(index, self.tracker.admit(list(item) if isinstance(index, slice) else item, self[index]))

    def pop(self, index: SupportsIndex = -1) -> Any:
        self.tracker.release(self[index])
        return super().pop(index)

    remove, clear, __delitem__ = map(_recounting, (list.remove, list.clear, list.__delitem__))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (_List, list(self), self.tracker)


class _Dict(dict[Any, Any]):
    tracker: Tracker

    def __setitem__(self, key: Any, item: Any) -> None:
        super().__setitem__(key, self.tracker.admit(item, self.get(key)))

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, item in dict(*args, **kwargs).items():
            self[key] = item

    pop, popitem, clear = map(_recounting, (dict.pop, dict.popitem, dict.clear))
    __delitem__, __ior__ = map(_recounting, (dict.__delitem__, dict.__ior__))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), dict(self), self.tracker)


class _OrderedDict(_Dict, OrderedDict[Any, Any]):
    def __init__(self, items: Any = ()) -> None:
        self.tracker = Tracker()  # `OrderedDict` fills itself through `__setitem__`.
        super().__init__(items)

    pop, popitem, clear = map(_recounting, (OrderedDict.pop, OrderedDict.popitem, OrderedDict.clear))
    __delitem__ = _recounting(OrderedDict.__delitem__)
    __ior__ = OrderedDict.__ior__


_WATCHING: dict[type, type] = {
    list: _List,
    _List: _List,
    dict: _Dict,
    _Dict: _Dict,
    OrderedDict: _OrderedDict,
    _OrderedDict: _OrderedDict,
}
