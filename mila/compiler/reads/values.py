"""Remembered values, and whether they still hold."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import chain, islice
from operator import is_
from typing import Any

import numpy as np

from mila.graph import Tensor
from mila.introspection import watching

MISSING = object()
LARGEST_ARRAY, LONGEST_CONTAINER = 1 << 20, 1 << 12
"""Values are compared before each run. Of an array of more bytes, or a container of more items, only a sample is."""
_PLAIN = (int, float, complex, str, bytes, np.generic)


@dataclass(slots=True)
class Read:
    """What `look(owner, key)` gave."""

    look: Callable[[Any, Any], Any]
    owner: Any
    key: Any
    value: Any = None

    def renew(self) -> "Read":
        self.value = self.look(self.owner, self.key)
        return self

    def holds(self) -> bool:
        now = self.look(self.owner, self.key)
        return now is self.value or _same(now, self.value)

    def has_other_tensors(self) -> bool:
        """Which `holds` overlooks if they are traced."""
        return _has_other_tensors(self.look(self.owner, self.key), self.value)

    def restore(self) -> None:
        """Puts the value back, where it was there and was seen whole."""
        look, owner, value = self.look, self.owner, self.value
        if value is MISSING:
            return
        if look is item:
            owner[self.key] = value
        elif look is cell_contents:
            owner.cell_contents = value
        elif look in (attribute, own_attribute):
            setattr(owner, self.key, value)
        elif look is contents and len(value) <= LONGEST_CONTAINER:
            items = zip(value[1::2], value[2::2], strict=True) if isinstance(owner, dict) else value[1:]
            owner.clear()
            (owner.update if isinstance(owner, dict | set) else owner.extend)(items)


class Reads:
    """What a program depends on."""

    def __init__(
        self, assigned: Iterable[Read], polled: Iterable[Read], plain: Iterable[Hashable], shared: "Reads | None"
    ) -> None:
        self.plain, self.shared = frozenset(plain), shared
        """The attributes that lead to no code of the user's, and the reads of an earlier trace that count too."""
        self._assigned = list(assigned)
        """Attributes of watched objects, which need comparing only after an assignment."""
        self._polled = list(polled)
        self._checked_at = watching.assignments

    def hold(self) -> bool:
        if self.shared is not None and not self.shared.hold():
            return False
        if (now := watching.assignments) != self._checked_at:
            if not all(map(Read.holds, self._assigned)):
                return False
            self._checked_at = now
        return all(map(Read.holds, self._polled))


def _same(a: Any, b: Any) -> bool:
    """Numbers, strings and tuples by value, and all else by identity. A trace's leftover tensors mean nothing."""
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and (all(map(is_, a, b)) or all(map(_same, a, b)))
    if isinstance(a, Tensor) and a.trace is not None:
        return b.trace is not None
    return a is b or (isinstance(a, _PLAIN) and bool(a == b))


def _has_other_tensors(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return any(map(_has_other_tensors, a, b))
    return isinstance(a, Tensor) and a is not b


# Ways to look


def own_attribute(owner: Any, name: str) -> Any:
    return object.__getattribute__(owner, "__dict__").get(name, MISSING)


def attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, MISSING)


def item(owner: Any, key: Any) -> Any:
    """Looking must not fill a `defaultdict`."""
    try:
        return owner.get(key, MISSING) if isinstance(owner, dict) else owner[key]
    except (LookupError, TypeError):
        return MISSING


def cell_contents(cell: Any, _: None) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def length(container: Any, _: None) -> int:
    return len(container)


def contents(container: Any, _: None) -> tuple[Any, ...]:
    """A dict's keys and values, or the items of another container, after their number."""
    items = chain.from_iterable(container.items()) if isinstance(container, dict) else container
    return len(container), *islice(items, LONGEST_CONTAINER)


def elements(array: Any, _: None) -> tuple[Any, ...]:
    stride = 1 if array.nbytes <= LARGEST_ARRAY else array.size // LONGEST_CONTAINER | 1
    return array.shape, (array if stride == 1 else array.flat[::stride]).tobytes()
