"""Finds the layers, variables, seed generators and metrics that a layer holds in its attributes."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, Self, SupportsIndex, TypeVar

from mila.graph.variable import Variable
from mila.metrics import Metric
from mila.random import SeedGenerator

T = TypeVar("T")


class Tracked:
    """The base of `Layer`, for this module to know layers by."""


_MEMBERS = (Tracked, Variable, SeedGenerator, Metric)


def members_of(value: Any) -> Iterator[Any]:
    if isinstance(value, _MEMBERS):
        yield value
    elif isinstance(value, list | tuple | set | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, str | int | float):
                yield from members_of(item)


class Tracker:
    """A layer's members, in the order in which they came, which is the order of its weights."""

    def __init__(self) -> None:
        self.holds: dict[Any, int] = {}
        """How many attributes and container slots hold each member."""
        self.trainable_at_first: set[Variable] = set()

    def of_type(self, kind: type[T]) -> list[T]:
        return [member for member in self.holds if isinstance(member, kind)]

    def hold(self, value: Any) -> None:
        for member in members_of(value):
            if isinstance(member, Variable) and member.trainable and member not in self.holds:
                self.trainable_at_first.add(member)
            self.holds[member] = self.holds.get(member, 0) + 1

    def release(self, value: Any) -> None:
        for member in members_of(value):
            if self.holds.get(member, 0) > 1:
                self.holds[member] -= 1
            else:
                self.holds.pop(member, None)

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
            return _restored(cls, map(self._watched, value), self)
        return _restored(cls, {key: self._watched(item) for key, item in value.items()}, self)


def _recounting(method: Any) -> Any:
    """For the rarer ways to change a container: compares all its members before and after."""

    def change(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = list(members_of(self))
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
