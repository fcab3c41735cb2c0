"""Finds the layers, variables, seed generators and metrics that a layer holds in its attributes."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from mila.graph.variable import Variable
from mila.metrics import Metric
from mila.random import SeedGenerator

T = TypeVar("T")


class Tracked:
    """The base of `Layer`, for this module to know layers by."""


def members_of(value: Any) -> Iterator[Any]:
    if isinstance(value, Tracked | Variable | SeedGenerator | Metric):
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

    def watched(self, value: Any) -> Any:
        """`value`, with its lists and dicts replaced by copies that report their changes here."""
        container: _List | _Dict
        if type(value) in (list, _List) and getattr(value, "tracker", None) is not self:
            container = _List(map(self.watched, value))
        elif type(value) in (dict, _Dict) and getattr(value, "tracker", None) is not self:
            container = _Dict({key: self.watched(item) for key, item in value.items()})
        else:
            return tuple(map(self.watched, value)) if type(value) is tuple else value
        container.tracker = self
        return container


def _reporting(method: Callable[..., Any]) -> Any:
    def report(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = list(members_of(self))
        result = method(self, *args, **kwargs)
        self.tracker.hold(self)
        self.tracker.release(before)
        return result

    return report


def _restored(cls: Any, items: Any, tracker: Tracker) -> Any:
    container = cls(items)
    container.tracker = tracker
    return container


class _List(list[Any]):
    tracker: Tracker

    def append(self, item: Any) -> None:
        super().append(self.tracker.watched(item))
        self.tracker.hold(self[-1])

    extend, insert, remove, pop, clear = map(_reporting, (list.extend, list.insert, list.remove, list.pop, list.clear))
    __setitem__, __delitem__, __iadd__ = map(_reporting, (list.__setitem__, list.__delitem__, list.__iadd__))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (_List, list(self), self.tracker)


class _Dict(dict[Any, Any]):
    tracker: Tracker

    def __setitem__(self, key: Any, item: Any) -> None:
        previous = self.get(key)
        super().__setitem__(key, self.tracker.watched(item))
        self.tracker.hold(self[key])
        self.tracker.release(previous)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    update, pop, popitem, clear = map(_reporting, (dict.update, dict.pop, dict.popitem, dict.clear))
    __delitem__, __ior__ = map(_reporting, (dict.__delitem__, dict.__ior__))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (_Dict, dict(self), self.tracker)
