"""Tells whoever keeps a result of some variables when that is out of date."""

import weakref
from collections.abc import Collection, Hashable, Iterable

_watching: weakref.WeakValueDictionary[int, "Watch"] = weakref.WeakValueDictionary()


class Watch:
    """Notices the next change of any of these variables, by assignment or by a program."""

    def __init__(self, variables: Iterable[Hashable]) -> None:
        self.variables, self.saw_change = frozenset(variables), False
        _watching[id(self)] = self


def announce(variables: Collection[Hashable]) -> None:
    if _watching:
        for reference in _watching.valuerefs():  # Another thread may be adding to it.
            if (watch := reference()) is not None and not watch.variables.isdisjoint(variables):
                watch.saw_change = True
                _watching.pop(id(watch), None)
