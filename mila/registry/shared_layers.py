"""A layer that occurs several times in a config is one layer. Its entries say so by having the same number."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, TypeVar

from mila import tree
from mila.ambient import setting

T = TypeVar("T")

KEY = "shared_object_id"

_numbers: ContextVar[Callable[[object], int | None] | None] = ContextVar("gives a layer's number", default=None)
_made: ContextVar[dict[Hashable, Any] | None] = ContextVar("the layers that have been made", default=None)


def numbering(only: Iterable[object] | None = None) -> AbstractContextManager[None]:
    """Each layer that is serialized in the block gets a number, or `only` these do."""
    numbers = {layer: number for number, layer in enumerate(only or (), 1)}

    def number_of_any(layer: object) -> int:
        return numbers.setdefault(layer, len(numbers) + 1)

    return setting(_numbers, numbers.get if only else number_of_any)


def listed(layer: object) -> dict[str, int]:
    """What a layer's entry says about its number."""
    number_of = _numbers.get()
    return {KEY: number} if number_of and (number := number_of(layer)) else {}


def described(describe: Callable[[], T]) -> T:
    """A config for users, who may copy its entries. Only layers that are shared within it keep a number."""
    if _numbers.get() is not None:
        return describe()
    with numbering():
        config = describe()
    numbered = list(_numbered_in([config]))
    counts = Counter(entry[KEY] for entry in numbered)
    for entry in numbered:
        if counts[entry[KEY]] == 1:
            del entry[KEY]
    return config


def _numbered_in(items: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """The entries with a number among these, and within them."""
    for item in filter(tree.is_nested, items):
        if isinstance(item, dict) and KEY in item:
            yield item
        yield from _numbered_in(item.values() if isinstance(item, dict) else item)


def rejoining(made: dict[Hashable, Any] | None = None) -> AbstractContextManager[None]:
    """In the block, entries of one number give one layer. Without a table of its own, it joins an outer block."""
    outer = _made.get() if made is None else made
    return setting(_made, {} if outer is None else outer)


def copied_once(layer: Any, copy: Callable[[], T]) -> T:
    """Inside both kinds of block, `copy()` is also what the layer's entries give."""
    return once({"class_name": type(layer).__name__, "config": {"name": layer.name}, **listed(layer)}, copy)


def once(entry: dict[str, Any], make: Callable[[], T]) -> T:
    """The name counts too, since a user may have copied and renamed an entry, or have joined two configs."""
    made, settings = _made.get(), entry["config"]
    if made is None or entry.get(KEY) is None:
        return make()
    key = entry[KEY], entry["class_name"], settings.get("name") if isinstance(settings, dict) else None
    if key not in made:
        made[key] = make()
    found: T = made[key]
    return found
