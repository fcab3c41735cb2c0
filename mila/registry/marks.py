"""Marks: names on a layer, a model or a recorded op that make it behave as it did when its file was written.

An object's marks are listed under `KEY` in its entry, beside `class_name` and `config`. They never reach a constructor,
so any class can have them, and Keras passes over the key.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from mila.ambient import setting

KEY = "mila_marks"
CHANNELS_LAST, CHANNELS_FIRST = "channels_last", "channels_first"
"""While in force, they overrule the process's data format. If both are, the channels are last."""

_in_force: ContextVar[frozenset[str]] = ContextVar("marks in force", default=frozenset())


def of(marked: object) -> frozenset[str]:
    return frozenset(getattr(marked, KEY, ()))


def put(marked: object, names: Iterable[str]) -> None:
    if names := sorted({*of(marked), *names}):
        vars(marked)[KEY] = tuple(names)


def listed(marked: object) -> dict[str, list[str]]:
    """What an object's entry says about its marks."""
    return {KEY: sorted(of(marked))} if of(marked) else {}


def stated(entry: dict[str, Any]) -> list[str]:
    names = entry.get(KEY, [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"`{KEY}` should be a list of names, but is {names!r:.40}.")
    return names


def add(entry: dict[str, Any], name: str) -> None:
    """Marks the object that an entry describes."""
    entry[KEY] = sorted({*stated(entry), name})


def applying(names: Iterable[str]) -> AbstractContextManager[None]:
    """Puts these marks in force inside a `with` block, besides those that already are."""
    return setting(_in_force, _in_force.get().union(names))


def in_force() -> frozenset[str]:
    """The marks of the objects that are being made from their entries, and of the recorded op that is running."""
    return _in_force.get()
