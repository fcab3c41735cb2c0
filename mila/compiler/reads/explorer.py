"""`Explorer`: finds what users' code can read, without running it.

Each path that starts at a global, a closure's variable or an object's `self` is followed to the value that it has now.
"""

import dataclasses
import inspect
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from io import IOBase
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from mila.backend.core import Operation
from mila.compiler.reads import bytecode, chance, values
from mila.compiler.reads.bytecode import Key, Path
from mila.compiler.reads.values import MISSING, Read
from mila.introspection.authorship import is_plumbing, is_users
from mila.introspection.watching import Watched
from mila.registry import is_own

Named = dict[Hashable, tuple[str, Read]]
"""Reads, and how errors name them."""

_CONTAINERS = (list, dict, set, deque)
_MOVING = (*_CONTAINERS, Iterator)
_ONLY_WRITING = ("append", "appendleft", "extend", "insert", "add", "update", "clear")
_OF_THE_SHAPE = ("shape", "ndim", "size", "dtype")
_DEEPEST = 8
"""How many objects deep a value is followed, once code has passed it on as a whole."""


class Explorer:
    def __init__(self, skipped: Sequence[Any] = ()) -> None:
        """It enters none of the functions in `skipped`."""
        self.polled: dict[Hashable, Read] = {}
        """The values whose changes nothing reports."""
        self.named: Named = {}
        """What the user's own code reads."""
        self.filled: Named = {}
        """The containers that it only adds to."""
        self.generators: Named = {}
        self.unrepeatable: list[str] = []
        """The clocks and unseeded generators that it may use."""
        self.iterators: list[str] = []
        """Those that it may advance, which cannot be seen."""
        self._seen: dict[Hashable, Any] = {}
        self._skipped_objects = set(map(id, skipped))
        self._skipped_code = frozenset(f.__code__ for f in skipped if isinstance(f, FunctionType | MethodType))

    def explore(self, owner: Watched, name: str, path: Path, by_user: bool) -> None:
        """Goes on from an attribute that is being read."""
        cls, where = type(owner), f"`{name}` of {type(owner).__name__}"
        if not is_own(cls):
            self._enter_methods(owner, "__call__")
        if (value := values.own_attribute(owner, name)) is MISSING:
            if not is_own(cls) and not self._enter_methods(owner, name):
                self._walk(self._poll(values.attribute, cls, name, where), path, where)
        elif by_user or callable(value):
            self._walk(value, path, where)
        elif isinstance(value, _CONTAINERS) and not name.startswith("_"):
            self._poll(values.contents, value, None, None)

    def _enter(self, function: FunctionType, self_: Any = None) -> None:
        """Follows the paths in a function that the trace may call."""
        if not self._is_new(function, self_):
            return
        self.follow(getattr(function, "__wrapped__", None), function.__qualname__)
        module = function.__globals__.get("__name__")
        is_part_of_a_model = isinstance(self_, Watched) and not is_plumbing(module)
        if not (is_part_of_a_model or is_users(module)):
            return
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for path in bytecode.paths_in(code, self._skipped_code):
            where = f"`{path.root}{''.join(map(str, path.keys))}` in `{function.__qualname__}`"
            if path.is_global and path.root in function.__globals__:
                self._walk(self._poll(values.item, function.__globals__, path.root, where), path, where)
            elif not path.is_global and path.root in cells:
                self._walk(self._poll(values.cell_contents, cells[path.root], None, where), path, where)
            elif not path.is_global and self_ is not None and path.root in code.co_varnames[:1]:
                self._walk(self_, path, where)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.follow(default, f"a default of `{function.__qualname__}`")

    def _enter_methods(self, owner: Any, name: str) -> bool:
        """Enters the method or property of this name, and those that `super()` reaches. Tells if there is one."""
        classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
        members = [vars(cls)[name] for cls in classes if name in vars(cls)]
        found = [f for member in members if isinstance(f := _function_of(member), FunctionType)]
        for function in found:
            self._enter(function, owner)
        return bool(found)

    def _walk(self, value: Any, path: Path, where: str) -> None:
        """Follows a path from the value of its root."""
        for key in path.keys:
            if isinstance(value, Watched):
                return
            if isinstance(value, _CONTAINERS) and not key.is_item and key.name in _ONLY_WRITING:
                self.filled.setdefault(id(value), (where, Read(values.length, value, None).renew()))
                return
            if isinstance(value, np.ndarray) and not key.is_item and key.name in _OF_THE_SHAPE:
                return
            if (reached := self._step(value, key, where)) is MISSING:
                break
            value = reached
        if path.is_used:
            self.follow(value, where)

    def _step(self, owner: Any, key: Key, where: str) -> Any:
        """What the key leads to: None for code, which is entered, and `MISSING` if all of `owner` is at stake."""
        if key.is_item:
            is_plain = isinstance(owner, Mapping | list | tuple) and isinstance(key.name, str | int)
            return self._poll(values.item, owner, key.name, where) if is_plain else MISSING
        if isinstance(owner, ModuleType):
            if is_users(owner.__name__):
                return self._poll(values.attribute, owner, key.name, where)
            return getattr(owner, key.name, None)
        static = inspect.getattr_static(owner, key.name, MISSING)
        is_code = hasattr(static, "__get__") and not isinstance(static, MemberDescriptorType)
        if not is_code or (key.name in getattr(owner, "__dict__", ()) and not isinstance(owner, type)):
            is_followed = _has_settings(owner) or isinstance(owner, dict) or hasattr(type(owner), "__getattr__")
            return self._poll(values.attribute, owner, key.name, where) if is_followed else MISSING
        if _has_settings(owner) and self._enter_methods(owner, key.name):
            return None
        return getattr(owner, key.name) if isinstance(owner, type) or key.name == "rvs" else MISSING

    def follow(self, value: Any, where: str, depth: int = 0) -> None:
        """Takes all of a value as read, since the code has passed it on."""
        if value is None or isinstance(value, int | float | str | ModuleType) or depth > _DEEPEST:
            return
        if id(value) in self._skipped_objects:
            return
        within: tuple[Any, ...] = ()
        if isinstance(value, Watched):
            self._enter_methods(value, "__call__")
        elif (generator := chance.generator_behind(value)) is not None:
            self.generators.setdefault(id(generator), (where, Read(chance.state, generator, None).renew()))
        elif isinstance(value, Iterator) and not isinstance(value, IOBase) and not _has_settings(value):
            self.iterators.append(where)
        elif callable(value):
            self._follow_callable(value, where)
        elif isinstance(value, np.ndarray):
            self._poll(values.elements, value, None, where)
        elif not self._is_new(value):
            return
        elif isinstance(value, _CONTAINERS):
            within = self._poll(values.contents, value, None, where)
        elif isinstance(value, tuple):
            within = value[: values.LONGEST_CONTAINER]
        elif _has_settings(value):
            slots = [self._poll(values.attribute, value, name, where) for name in getattr(value, "__slots__", ())]
            within = (*slots, getattr(value, "__dict__", None))
        for inner in within:
            self.follow(inner, where, depth + 1)

    def _follow_callable(self, value: Any, where: str) -> None:
        if chance.is_unrepeatable(value):
            self.unrepeatable.append(where)
        elif isinstance(value, FunctionType):
            self._enter(value)
        elif isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            self._enter(value.__func__, value.__self__)
            self._enter_methods(value.__self__, value.__name__)
        elif isinstance(value, BuiltinMethodType | MethodWrapperType) and isinstance(value.__self__, _MOVING):
            self._walk(value.__self__, Path(where, (Key(value.__name__),)), where)
        elif isinstance(value, partial):
            self.follow((value.func, value.args, value.keywords), where)
        elif isinstance(value, type):
            is_helper = _has_settings(value) and not issubclass(value, (Watched, Operation))
            for name in list(vars(value)) if is_helper else ():
                self._enter_methods(value, name)
        elif self._is_new(value):
            self._enter_methods(value, "__call__")
            self.follow(inspect.getattr_static(value, "__wrapped__", None), where)

    def _poll(self, look: Callable[[Any, Any], Any], owner: Any, key: Any, where: str | None) -> Any:
        if (identity := (look, id(owner), key)) not in self.polled:
            self.polled[identity] = Read(look, owner, key).renew()
        if where is not None:
            self.named.setdefault(identity, (where, self.polled[identity]))
        return self.polled[identity].value

    def _is_new(self, *objects: Any) -> bool:
        """They are kept, so that no other object gets their ids."""
        is_new = (key := tuple(map(id, objects))) not in self._seen
        self._seen[key] = objects
        return is_new


def _function_of(member: Any) -> Any:
    return member.fget if isinstance(member, property) else getattr(member, "__func__", member)


def _has_settings(owner: Any) -> bool:
    """Whether it is a namespace, or a class of the user's or an instance of one."""
    cls = owner if isinstance(owner, type) else type(owner)
    is_namespace = isinstance(owner, SimpleNamespace | Namespace) or dataclasses.is_dataclass(cls)
    return (is_namespace and not is_own(cls)) or is_users(cls.__module__)
