"""Frees the programs that no longer hold, with their weights. They are otherwise kept, as a value may change back."""

import gc
from typing import Protocol
from weakref import WeakValueDictionary


class Keeper(Protocol):
    def drop_outdated(self) -> None: ...


_keepers: WeakValueDictionary[int, Keeper] = WeakValueDictionary()


def note(keeper: Keeper) -> None:
    _keepers[id(keeper)] = keeper


def drop_all() -> None:
    for reference in _keepers.valuerefs():  # Other threads may be adding to it.
        if (keeper := reference()) is not None:
            keeper.drop_outdated()
    gc.collect()
