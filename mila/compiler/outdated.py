"""Frees the programs that no longer hold, with their weights. They are otherwise kept, as a value may change back."""

import ctypes
import gc
import sys
from typing import Protocol
from weakref import WeakValueDictionary


class Keeper(Protocol):
    def drop_outdated(self) -> bool:
        """Whether it had any."""


_keepers: WeakValueDictionary[int, Keeper] = WeakValueDictionary()


def note(keeper: Keeper) -> None:
    _keepers[id(keeper)] = keeper


def drop_all() -> None:
    keepers = (reference() for reference in _keepers.valuerefs())  # Other threads may be adding to it.
    if sum(keeper.drop_outdated() for keeper in keepers if keeper is not None):
        gc.collect()  # A program is a cycle of objects.


def free_memory() -> None:
    """`drop_all`, after which the process also gives back what is no longer used."""
    drop_all()
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # glibc keeps freed blocks of up to 32 MiB.
