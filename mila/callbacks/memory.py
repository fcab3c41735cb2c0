"""What callbacks have learned during a run, for its backup."""

import hashlib
import pickle
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sized
from types import SimpleNamespace
from typing import Any

import numpy as np

from mila.callbacks.callback import Callback
from mila.data.randomness import handle_of
from mila.graph import Variable
from mila.introspection.authorship import is_users
from mila.registry import is_own
from mila.registry.configurable import Configurable
from mila.saving.containers.notation import is_storable

_GIVEN = ("model", "params")


class Memory:
    """The attributes that a callback lists in `remembered`, and any of a user's callback that changed since this began.

    The rest are settings, which a resumed run may choose anew. Callbacks are told apart by class, so it may also gain
    or lose some.
    """

    def __init__(self, callbacks: Iterable[Callback]) -> None:
        counts: Counter[str] = Counter()
        self._callbacks: dict[str, Callback] = {}
        for callback in callbacks:
            name = type(callback).__name__
            counts[name] += 1
            self._callbacks[f"{name} {counts[name]}"] = callback
        self._at_first = {
            (key, path): _digest(value) for key, callback in self._callbacks.items() for path, value in _plain(callback)
        }

    def contents(self) -> dict[str, dict[str, Any]]:
        return {key: self._learned(key, callback) for key, callback in self._callbacks.items()}

    def _learned(self, key: str, callback: Callback) -> dict[str, Any]:
        changed = {path: value for path, value in _plain(callback) if _digest(value) != self._at_first.get((key, path))}
        return changed | {name: getattr(callback, name) for name in callback.remembered if hasattr(callback, name)}

    def restore(self, contents: dict[str, dict[str, Any]]) -> None:
        for key, callback in self._callbacks.items():
            holders = dict(_holders(callback))
            for path, value in contents.get(key, {}).items():
                place, _, name = path.rpartition(".")
                if path in callback.remembered:
                    setattr(callback, path, value)
                elif isinstance(holder := holders.get(place), dict):
                    holder[name] = _refilled(holder.get(name), value)


def _holders(callback: Callback) -> Iterator[tuple[str, dict[str, Any]]]:
    """By path, the attributes of a user's callback, and those of the helpers and lists of variables within it."""
    if is_own(type(callback)):
        return
    pending, seen = deque([("", vars(callback))]), {id(callback)}
    while pending:
        place, holder = pending.popleft()
        yield place, holder
        for name, value in holder.items():
            if id(value) not in seen and name not in _GIVEN and (inner := _members(value)) is not None:
                seen.add(id(value))
                pending.append((f"{place}.{name}", inner))


def _members(value: Any) -> dict[str, Any] | None:
    if isinstance(value, list | tuple) and value and isinstance(value[0], Variable):
        return {str(index): item for index, item in enumerate(value)}
    is_helper = is_users(type(value).__module__) and not isinstance(value, Configurable | Callback | Iterable | Sized)
    return getattr(value, "__dict__", None) if is_helper or isinstance(value, SimpleNamespace) else None


def _plain(callback: Callback) -> Iterator[tuple[str, Any]]:
    """By path, each value within a user's callback that a backup can hold."""
    for place, holder in _holders(callback):
        for name, value in holder.items():
            if name in _GIVEN:
                continue
            if isinstance(value, Variable):
                yield f"{place}.{name}", value.numpy()
            elif handle := handle_of(value):
                yield f"{place}.{name}", handle.read()
            elif is_storable(value):
                yield f"{place}.{name}", value


def _refilled(current: Any, stored: Any) -> Any:
    """The stored value, within the current object where that can be, since others may hold that object too."""
    if isinstance(current, Variable):
        current.assign(stored)
    elif handle := handle_of(current):
        handle.write(stored)
    elif isinstance(current, dict) and isinstance(stored, dict):
        for key in current.keys() - stored.keys():
            del current[key]
        factory = getattr(current, "default_factory", None)
        for key, item in stored.items():
            current[key] = item if factory is None else _refilled(factory(), item)
    elif isinstance(current, list | deque) and type(stored) is type(current):
        current.clear()
        current.extend(stored)
    elif _is_alike(current, stored):
        current[...] = stored
    else:
        return stored
    return current


def _is_alike(current: Any, stored: Any) -> bool:
    are_arrays = isinstance(current, np.ndarray) and isinstance(stored, np.ndarray)
    return are_arrays and current.flags.writeable and (current.shape, current.dtype) == (stored.shape, stored.dtype)


def _digest(value: Any) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    digest.update(pickle.dumps(value, 5, buffer_callback=lambda array: digest.update(array.raw())))
    return digest.digest()
